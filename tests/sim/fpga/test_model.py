"""Whole models through `systolith_model_run`."""

import ctypes
import json
import re
import subprocess
from dataclasses import replace
from importlib.resources import files as packaged
from pathlib import Path

import numpy as np
import pytest

import systolith
from systolith import cosim, export
from systolith.api import workload_for
from systolith.export import design
from systolith.export.self_test import Sample
from systolith.options import Options
from systolith.regress.configs import DEFAULT, SMALL
from systolith.regress.graphs import random_inputs
from systolith.runs.hardware import choose_hardware
from systolith.runs.workload import prepare
from systolith_model import operators as ops
from systolith_model.builder import GraphBuilder
from systolith_model.execute import execute
from systolith_model.graph import Quantization, State
from tests.model import tflite_stateful as stateful
from tests.sim.fpga.building import (
    HERE,
    Host,
    compile_c,
    compiler,
    files_of,
    for_risc_v,
    verilator,
)
from tests.sim.graph_files import HOSTILE, chain, classifier, contents

EXAMPLES = packaged("systolith.examples")
LANGUAGE_MODEL = Path(str(EXAMPLES / "language_model.gguf"))
NASTY = (*HOSTILE, '*/ #error "??/" \\', "/* {", "} \0 \ud800")


def macros(files):
    return dict(
        re.findall(r"#define SYSTOLITH_MODEL_(\w+) (.*)", files["systolith_model.h"].decode())
    )


@pytest.fixture
def simulated(tmp_path):
    """Loads an export's files. Its accelerator is the simulator's."""
    with cosim.simulate(SMALL, size=1 << 20) as simulator:
        yield lambda files: Host(tmp_path, files, simulator)


def test_floats_go_in_and_come_out(tmp_path, simulated):
    path = classifier(tmp_path / "classifier.json")
    host = simulated(
        export.model_files(workload := workload_for(path, Options(config=SMALL))).files
    )
    assert host.call("model_self_test") == "done"
    x = np.random.default_rng(1).random((1, 4, 4, 3), np.float32)
    (expected,) = execute(workload.quantized, dict.fromkeys(workload.graph.inputs, x)).values()
    assert host.run([x], [expected])[0].tobytes() == expected.tobytes()
    assert host.library.systolith_model_cycles() > 48

    room = ctypes.c_void_p.in_dll(host.library, "systolith_model_test_outputs")
    ctypes.c_uint8.from_address(room.value + 8).value ^= 1
    assert "differs" in host.call("model_check")


def sequence(path, count=4):
    """Writes a model with state. Gives the inputs of some steps, and the golden outputs."""
    model = stateful.lstm(0, "int8")
    path.write_bytes(model.binary())
    steps = np.stack(model.steps(count))
    return steps, systolith.run(path, input=steps, backend="golden").outputs[0]


def test_the_state_lasts_until_a_reset_or_a_load(tmp_path, simulated):
    steps, expected = sequence(path := tmp_path / "lstm.tflite", 2)
    host = simulated(export.model_files(workload_for(path, Options(config=SMALL))).files)
    first, _ = np.split(expected, 2)
    for again in (lambda: host.call("model_reset"), lambda: host.load(host.file)):
        found = [host.run([step], [first])[0] for step in steps]
        np.testing.assert_array_equal(np.concatenate(found), expected)
        assert (host.run([steps[0]], [first])[0] != first).any()
        assert again() == "done"


def text(tokens):
    """The tokens of a prompt and of what follows it, and the logits after each of the latter."""
    result = systolith.generate(LANGUAGE_MODEL, "a", tokens, backend="golden", ignore_eos=True)
    prompt, written, logits = result.outputs
    return np.concatenate([prompt, written[:-1]]), logits


def test_a_language_model_keeps_its_cache_in_the_devices_memory(simulated):
    tokens, logits = text(2)
    files = export.language_files(LANGUAGE_MODEL, len(tokens), Options(config=SMALL)).files
    assert macros(files)["CONTEXT"] == str(len(tokens))
    host, room = simulated(files), [logits[:1].copy()]
    for token in (-1, logits.shape[1]):
        assert "out of range" in host.attempt([np.int32([token])], room)
    found = [host.run([token], room)[0] for token in tokens]
    assert np.concatenate(found[-2:]).tobytes() == logits.tobytes()
    assert "out of range" in host.attempt([tokens[0]], room)
    assert host.call("model_self_test") == "done"


def test_bad_usage_with_a_language_model(cli):
    cli("export", LANGUAGE_MODEL, "--context 0").refused("language_model.gguf", "from 1 to")
    cli("export", LANGUAGE_MODEL, "--context 99999999").refused("from 1 to")
    cli("export", LANGUAGE_MODEL, "--outputs x").refused("not for a language model")
    cli("export", chain(), "--context 8").refused("for a language model")
    cli("export --context 8").refused("for a language model")
    assert not Path("systolith-out").exists()


def test_odd_outputs_and_odd_names(tmp_path):
    builder, data = GraphBuilder(NASTY[3]), np.arange(3000, dtype=np.int16)
    x = builder.input(NASTY[0], (2, 3), np.int8, Quantization(0.25, -7))
    builder.input(NASTY[1], (), np.float32)
    constant, y = builder.constant(NASTY[2], data), x
    for name in NASTY[3:]:
        y = builder.add(name, ops.Transpose((1, 0)), y)
    graph = builder.finish([y, x, constant, y])
    given = [np.int8([[1, 2, 3], [4, 5, 6]]), np.float32(0)]
    expected = [given[0].T, given[0], data, given[0].T]
    host = Host(tmp_path, files := files_of(graph, Sample(given, expected)))
    assert all(map(np.array_equal, host.run(given, expected), expected))
    assert host.call("model_self_test") == "done"
    assert data.tobytes() in files["program.bin"]

    found = macros(files)
    assert [found[f"INPUT_0_{key}"] for key in ("SHAPE", "SCALE", "ZERO_POINT", "TYPE")] == [
        *("{2, 3}", "0.25f", "(-7)", "int8_t")
    ]
    assert eval(f"b{found['INPUT_0_NAME']}") == NASTY[0].encode()
    assert eval(f"b{found['NAME']}") == NASTY[3].encode()


def one_node(operator, *types):
    builder = GraphBuilder("one")
    inputs = [builder.input(f"x{index}", (50,), dtype) for index, dtype in enumerate(types)]
    graph = builder.finish([builder.add("node", operator, *inputs)])
    return replace(graph, nodes=(replace(*graph.nodes, on_host=True),))


def exported(graph, *inputs):
    """Without quantizing it."""
    workload = prepare(
        graph,
        dict(zip(graph.inputs, inputs, strict=True)),
        [],
        Options(backend="reference"),
        choose_hardware(Options(config=SMALL)),
    )
    return export.model_files(workload)


def test_a_step_without_a_c_form_is_a_callback(tmp_path):
    x = np.arange(1, 51, dtype=np.uint64) << np.uint64(58)
    files, (warning,) = exported(one_node(ops.Elementwise("max"), "u8", "u8"), x, x[::-1])
    assert "'node' (max) has no C form: set the callback systolith_model_step_0" in warning
    host = Host(tmp_path, files)
    assert "callback" in host.call("model_self_test")

    pointer = ctypes.POINTER(ctypes.c_uint64)

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(pointer), pointer)
    def callback(_, inputs, output):
        for index in range(50):
            output[index] = max(inputs[0][index], inputs[1][index])
        return 0

    variable = ctypes.c_void_p.in_dll(host.library, "systolith_model_step_0")
    variable.value = ctypes.cast(callback, ctypes.c_void_p).value
    assert host.call("model_self_test") == "done"


def test_an_output_that_is_not_exact_is_declared_and_has_a_tolerance(tmp_path):
    x = np.linspace(-3, 3, 50, dtype=np.float32)
    files, (warning,) = exported(one_node(ops.Activation("tanh"), "f4"), x)
    assert "'node' (tanh)" in warning and macros(files)["OUTPUT_0_EXACT"] == "0"
    host = Host(tmp_path, files)
    assert host.call("model_self_test") == "done"
    room = ctypes.c_void_p.in_dll(host.library, "systolith_model_test_outputs")
    ctypes.c_float.from_address(room.value).value += 0.02
    assert "differs" in host.call("model_check")


def test_an_output_is_not_exact_if_the_state_of_two_runs_before_is_not():
    builder = GraphBuilder("delay")
    x, late, later = (builder.input(name, (50,), "f4") for name in ("x", "late", "later"))
    rounded = builder.add("rounded", ops.Activation("tanh"), x)
    passed, y, z = (builder.add(f"abs {n}", ops.Activation("abs"), n) for n in (late, later, x))
    graph, zeros = builder.finish([y, z, rounded, passed]), np.zeros(50, "f4")
    states = State(late, rounded, zeros), State(later, passed, zeros)
    nodes = tuple(replace(node, on_host=True) for node in graph.nodes)
    graph = replace(graph, nodes=nodes, inputs=(x,), outputs=(y, z), states=states)
    found = macros(exported(graph, zeros)[0])
    assert (found["OUTPUT_0_EXACT"], found["OUTPUT_1_EXACT"]) == ("0", "1")


def test_an_input_that_fails_leaves_out_only_the_self_test(tmp_path):
    x = np.arange(50, dtype=np.int32)
    files, (warning,) = exported(one_node(ops.Elementwise("div"), "i4", "i4"), x, x)
    assert "no self-test" in warning and "by zero" in warning
    assert b"self_test" not in files["systolith_model.h"]
    assert (Host(tmp_path, files).run([x, x + 1], [x])[0] == 0).all()


def test_another_exports_program_is_refused(tmp_path):
    host = Host(tmp_path, files_of(one_node(ops.Recenter(), "i1")))
    other = files_of(one_node(ops.ChannelLookup(np.zeros((256, 50), np.int8)), "i1"))["program.bin"]
    memory = ctypes.create_string_buffer(1 << 16)
    host.device.memory, host.device.memory_bytes = ctypes.addressof(memory), len(memory)
    for file, loaded in ((other, "done"), (host.file[:-1], "damaged")):
        assert loaded in host.load(file)
        assert "another export's" in host.attempt([], [])


class Boards:
    """Links C programs with the Verilated export, which is built once for each configuration."""

    def __init__(self, folders):
        self._folders, self._built = folders, {}

    def link(self, config, *sources):
        if config not in self._built:
            self._built[config] = folder = self._folders.mktemp("board")
            for name, data in export.hardware_files(config).items():
                (folder / name).write_bytes(data)
            verilator(
                *(
                    "--cc",
                    "--build",
                    "--top-module",
                    "systolith",
                    "systolith.v",
                    HERE / "board.cpp",
                ),
                *(
                    "-CFLAGS",
                    "-I..",
                    "-MAKEFLAGS",
                    "OPT_FAST=-O1",
                    "-MAKEFLAGS",
                    "OPT_GLOBAL=-O0",
                ),
                cwd=folder,
            )
        compile_c(*sources)
        libraries = (self._built[config] / f"obj_dir/lib{x}.a" for x in ("Vsystolith", "verilated"))
        compiler("-o", "host", *(f"{Path(x).stem}.o" for x in sources), *libraries, "-pthread")

    def run(self, *arguments, given):
        """The status, the output and the messages."""
        done = subprocess.run(["./host", *map(str, arguments)], input=given, capture_output=True)
        return done.returncode, done.stdout, done.stderr.decode()

    def run_model(self, inputs, outputs, mode="hooks", config=SMALL):
        """That of the export in `out`, with Python nowhere in the loop, and its self-test if that
        is short."""
        sources = sorted(Path("out").glob("*.c"))
        self.link(config, *sources, HERE / "model.c", HERE / "cache.c")
        sizes = [x.nbytes for x in outputs]
        status, found, cycles = self.run("out/program.bin", mode, *sizes, given=inputs.tobytes())
        assert status == 0, cycles
        print("cycles:", *(counts := [int(x) for x in cycles.split()]))
        assert min(counts) > 0
        if counts[0] < 500_000:
            assert self.run("out/program.bin", mode, given=b"") == (0, b"", "")
        return found


@pytest.fixture(scope="module")
def boards(tmp_path_factory):
    return Boards(tmp_path_factory)


@pytest.fixture
def small(cli):
    Path("small.toml").write_text(design.toml(SMALL))
    return "--config small.toml --out out"


def joined(arrays):
    return b"".join(x.tobytes() for x in arrays)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["cases/tflite/kws_dscnn", "cases/mxnet/quantized_residual", "networks/vit_int8"]
)
def test_a_shared_case_on_the_default_design(cli, boards, shared, name):
    case = json.loads((shared / name / "case.json").read_text())
    options = ["--input", shared / name / "input-0.npy"]
    options += ["--weights", shared / name / case["weights"]] if "weights" in case else []
    for command in ("export --out out", "run --backend golden --out run"):
        assert cli(command, shared / name / case["graph"], *options).status == 0
    with np.load(shared / name / "expected-0.npz" if case["exact"] else "run/outputs.npz") as file:
        expected = [file[f"output_{index}"] for index in range(len(file))]
    assert boards.run_model(np.load(options[1]), expected, config=DEFAULT) == joined(expected)
    for_risc_v("-c", *Path("out").glob("*.c"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["onnx_transformer.onnx", "onnx_network.onnx"])
@pytest.mark.parametrize("mode", ["plain", "registers"])
def test_an_example_gives_the_golden_outputs(cli, small, boards, name, mode):
    path = Path(str(EXAMPLES / name))
    assert cli("export", path, small).status == 0
    graph = workload_for(path, Options(config=SMALL)).quantized
    inputs = random_inputs(graph, np.random.default_rng(1))
    expected = list(map(execute(graph, inputs).get, graph.outputs))
    assert boards.run_model(*inputs.values(), expected, mode) == joined(expected)


@pytest.mark.slow
def test_a_sequence_on_the_verilated_export(cli, small, boards):
    steps, expected = sequence(path := Path("lstm.tflite"))
    assert cli("export", path, small).status == 0
    assert boards.run_model(steps, np.split(expected, len(steps))[:1]) == expected.tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["hooks", "registers"])
def test_a_language_model_on_the_verilated_export(cli, small, boards, mode):
    tokens, logits = text(6)
    assert cli("export", LANGUAGE_MODEL, "--context 20", small).status == 0
    assert boards.run_model(tokens, [logits[0]], mode).endswith(logits.tobytes())
    for_risc_v("-c", *Path("out").glob("*.c"))


@pytest.mark.slow
def test_segments_by_hand(cli, small, boards):
    graph_file = chain(size=5, channels=6)
    assert cli("export", graph_file, "--array 4x4 --out other").status == 0
    assert cli("export", graph_file, small).status == 0
    boards.link(SMALL, "out/systolith.c", HERE / "host.c")
    graph, rng = workload_for(graph_file, Options(config=SMALL)).graph, np.random.default_rng(0)
    samples = [random_inputs(graph, rng) for _ in range(3)]
    given = joined(sample["image"] for sample in samples)
    expected = joined(execute(graph, sample)[graph.outputs[0]] for sample in samples)
    for base in ("0", "0x80003000"):
        assert boards.run("out/program.bin", base, given=given) == (0, expected, "")
    for arguments, message in (
        (["other/program.bin", 0], "the program needs another hardware configuration\n"),
        (["out/program.bin", 0, "abort"], "the accelerator stopped with a fault\n"),
    ):
        assert boards.run(*arguments, given=given) == (1, b"", message)


@pytest.mark.slow
def test_the_first_releases_program_runs_with_todays_runtime(cli, boards, shared):
    released = contents(folder := shared / "released/export")
    assert cli("export --out out --config", folder / "systolith.toml").status == 0
    Path("out/systolith_program.h").write_bytes(released["systolith_program.h"])
    boards.link(DEFAULT, "out/systolith.c", HERE / "host.c")
    found = boards.run(folder / "program.bin", 0, given=released["input.bin"])
    assert found == (0, released["expected.bin"], "")
