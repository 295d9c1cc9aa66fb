import json
import re
from pathlib import Path

import numpy as np
import pytest

from systolith import export
from systolith.errors import InputError
from systolith.export import design
from systolith.options import Options
from systolith.regress.configs import DEFAULT, OBLONG, SMALL
from systolith.runs.hardware import choose_hardware
from systolith_hw.registers import REGISTERS, checksum
from systolith_model import operators
from systolith_model.builder import GraphBuilder
from tests.sim.fpga.building import HERE, compile_c, files_of, verilator
from tests.sim.graph_files import HOSTILE, chain, classifier, contents


@pytest.fixture
def small(cli):
    Path("small.toml").write_text(design.toml(SMALL))
    return "--config small.toml --out out"


@pytest.mark.parametrize(
    "config", [SMALL, *(pytest.param(c, marks=pytest.mark.slow) for c in (OBLONG, DEFAULT))]
)
def test_the_verilog_passes_the_lint(tmp_path, config):
    (tmp_path / "systolith.v").write_text(text := design.verilog(config))
    assert re.findall(r"lint_off\s*(\w*)", text) == list(design.WAIVERS)
    assert "UNOPTFLAT" not in text
    verilator("--lint-only", "-Wall", "--top-module", "systolith", tmp_path / "systolith.v")


def test_the_hardware_alone(cli, small):
    assert cli("export", small).status == 0
    assert set(contents("out")) == {*export.hardware_files(SMALL), "export.json"}
    assert choose_hardware(Options(config="out/systolith.toml")).config == SMALL
    defined = re.findall(r"SYSTOLITH_(\w+) (\w+)u", Path("out/systolith_registers.h").read_text())
    values = {name: int(value, 0) for name, value in defined}
    assert len(values) == len(defined)
    assert all(values[f"REG_{name.upper()}"] == r.offset for name, r in REGISTERS.items())
    assert (values["CONFIGURATION"], values["BASE_ALIGNMENT"]) == (checksum(SMALL), 4096)
    compile_c("out/systolith.c")


def test_the_manifest_has_what_the_host_needs(cli, small):
    assert cli("export", classifier(), small).status == 0
    manifest = json.loads(Path("out/manifest.json").read_text())
    quantize, segment, dequantize = manifest["steps"]
    assert (quantize["op"], dequantize["op"]) == ("quantize", "dequantize")
    assert quantize["inputs"] == manifest["inputs"]
    assert dequantize["outputs"] == manifest["outputs"]
    assert quantize["parameters"]["scale"] == quantize["outputs"][0]["quantization"]["scale"]
    assert segment["inputs"][0]["name"] == quantize["outputs"][0]["name"]
    assert (segment["inputs"][0]["bytes"], segment["outputs"][0]["bytes"]) == (48, 3)
    assert manifest["hardware"]["configuration"] == checksum(SMALL)


def test_a_constant_is_in_the_program_unless_the_host_needs_it():
    builder, data = GraphBuilder("constant"), np.arange(-3, 3, dtype=np.int8).reshape(1, 1, 2, 3)
    given, constants = builder.input("x", data.shape, np.int8), {"read": data, "returned": -data}
    read, returned = (builder.constant(name, value) for name, value in constants.items())
    joined = builder.add("joined", operators.Concat(3), read, given)
    graph = builder.finish([returned, builder.add("clamped", operators.Clamp(0, 9), joined)])
    files = files_of(graph)
    places = json.loads(files["manifest.json"])["constants"]
    assert list(places) == ["returned"] and data.tobytes() in files["program.bin"]
    place = places["returned"]
    stored = np.frombuffer(files["constants.bin"], place["dtype"], data.size, place["offset"])
    assert (stored.reshape(place["shape"]) == -data).all()

    header = files["systolith_program.h"].decode()
    roles = re.findall(r": ([^,\n]*).* \*/\n#define SYSTOLITH_SEGMENT_0_(\w+)_ADDRESS", header)
    assert roles == [("the graph's input 0", "INPUT_0"), ("the graph's output 1", "OUTPUT_0")]


def test_the_manuals_c_compiles_whatever_the_names(cli, small):
    assert cli("export", chain(names=HOSTILE), small).status == 0
    assert json.loads(Path("out/manifest.json").read_text())["steps"][0]["layers"] == list(HOSTILE)
    assert "up" not in Path("out/systolith_program.h").read_text().split("*/", 1)[1]
    manual = (HERE.parents[2] / "docs" / "export.md").read_text()
    for example in re.findall(r"```c\n(.*?)```", manual, re.DOTALL):
        Path("manual.c").write_text(example)
        compile_c("manual.c")


def test_weights_that_arrive_at_run_time_need_no_host_step():
    builder = GraphBuilder("product")
    operands = (builder.input(name, (1, 4, 4), np.int8) for name in "ab")
    graph = builder.finish([builder.add("scores", operators.IntMatMul(), *operands)])
    files = files_of(graph)
    assert [x["placement"] for x in json.loads(files["manifest.json"])["steps"]] == ["accelerator"]


def test_bad_usage_leaves_earlier_files_whole(cli, small):
    assert cli("export", small).status == 0
    before = contents("out")
    cli("export missing.json", small).refused("missing.json")
    cli("export --weight-bits 8", small).refused("--weight-bits needs a GRAPH")
    cli("export --preset 8x8", small).refused("--preset")
    cli("export --config small.toml --out small.toml").refused("not a folder")
    with pytest.raises(InputError, match="cannot write"):
        export.write(Path("out"), {"systolith.v": b"half", "no/folder": b""})
    assert contents("out") == before


def test_an_earlier_program_goes_and_the_users_files_stay(cli, small):
    Path("out").mkdir()
    Path("out/manifest.json").write_text("mine")
    assert cli("export", small).status == 0
    assert contents("out")["manifest.json"] == b"mine"
    cli("export", chain(), small).refused("manifest.json")
    Path("out/manifest.json").unlink()
    done = cli("export", chain(), small)
    assert (done.status, done.err) == (0, "")
    assert json.loads(Path("out/manifest.json").read_text())["assumptions"] == []
    assert cli("export", small).status == 0
    assert set(contents("out")) == {*export.hardware_files(SMALL), "export.json"}
