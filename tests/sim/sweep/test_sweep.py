"""`systolith sweep`."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import systolith
from systolith import driver
from systolith.examples import EXAMPLES
from systolith.sweep.area import estimate_area
from systolith.sweep.schema import mark_fronts
from systolith.sweep.space import plan
from systolith.synth.presets import PRESETS
from tests.sim.graph_files import chain, classifier, contents

ONE = "--array 16x16 --weight-bytes 64K --jobs 1 --out out"


def points(done):
    assert done.status == 0, done.err
    return json.loads(Path("out/sweep.json").read_text())["points"]


def test_each_point_is_what_run_estimates(cli):
    axes = "--array 8x8,16x16 --activation-bytes 4K --memory 8,100,dram --weight-bits 4,8,auto"
    done = cli("sweep", classifier(), axes, "--clock 50 --jobs 1 --out out")
    found = points(done)
    assert [point["number"] for point in found] == [*range(1, 13)]
    for point in found:
        choices = {name: point[name] for name in ("memory", "weight_bits")}
        config = systolith.Config(**point["hardware"])
        result = systolith.run("classifier.json", backend="estimate", config=config, **choices)
        assert point["cycles"] == result.report["total"]["cycles"]
        assert point["milliseconds"] == pytest.approx(point["cycles"] / 50_000)
        assert f"{point['cycles']:,}" in done.out
    assert {point["memory"] for point in found} == {"8,100", "dram"}
    assert "estimates" in done.out

    rows = list(csv.DictReader(Path("out/sweep.csv").read_text().splitlines()))
    assert [(row["schema"], int(row["cycles"])) for row in rows] == [
        ("1", point["cycles"]) for point in found
    ]
    page = Path("out/sweep.html").read_text()
    assert (page.count("<circle"), page.count('class="roof"')) == (12, 6)
    manual = (Path(__file__).parents[3] / "docs/sizing.md").read_text()
    assert [key for key in found[0] if f"`{key}`" not in manual] == []


def test_the_graph_is_read_as_run_reads_it(cli):
    """Its input has no size but that of the calibration data."""
    (graph,) = (example.path for example in EXAMPLES if example.name == "vega_network")
    np.save("samples.npy", np.ones((1, 3, 16, 16), np.float32))
    done = cli("sweep", graph, ONE, "--calibration samples.npy --bgr")
    report = systolith.run(graph, backend="estimate", calibration="samples.npy").report
    assert report["inputs"][0]["shape"] == [1, 3, 16, 16]
    assert [point["cycles"] for point in points(done)] == [report["total"]["cycles"]]
    assert "--bgr does nothing" in done.err


def test_a_sweep_that_fails_leaves_no_folder(cli):
    cli("sweep", chain(names=()), "--jobs 1 --out new/inner").refused("nothing to size")
    assert not Path("new").exists()


def test_workers_give_the_same_points(cli):
    options = "--array 8x8,16x16 --weight-bytes 64K --out out"
    alone = points(cli("sweep", chain(), options, "--jobs 1"))
    assert points(cli("sweep", chain(), options, "--jobs 2")) == alone


def test_a_point_is_confirmed_on_the_rtl(cli):
    done = cli("sweep", chain(), ONE, "--memory sram --memory dram --confirm 2")
    first, second = points(done)
    measured = systolith.run("chain.json", memory="dram").report["total"]["cycles"]
    assert first["rtl"] is None
    assert second["rtl"] == {
        "backend": "verilator",
        "cycles": measured,
        "match": True,
        "mismatch": None,
    }
    assert Path("out/sweep.html").read_text().count('class="measured"') == 1


def test_a_mismatch_is_status_1(cli, monkeypatch):
    def spoiled(*arguments, run_program=driver.run_program):
        execution = run_program(*arguments)
        execution.tensors["only.out"] = ~execution.tensors["only.out"]
        return execution

    monkeypatch.setattr(driver, "run_program", spoiled)
    done = cli("sweep", chain(names=["only"]), ONE, "--confirm front")
    assert done.status == 1
    assert "MISMATCH at point 1" in done.out


def test_the_front_of_each_memory():
    places = [(1, 90), (1, 100), (2, 90), (3, 50), (3, 50), (4, 60), (5, 10)]
    found = [{"memory": "sram", "area": area, "cycles": cycles} for area, cycles in places]
    found.append({"memory": "dram", "area": 9, "cycles": 999})
    mark_fronts(found := [point | {"weight_bits": None} for point in found])
    assert [index for index, point in enumerate(found) if point["front"]] == [0, 3, 4, 6, 7]


def test_the_axes_that_are_not_given():
    usual = plan(None, [], {}, [], []).designs
    assert len(usual) == 15
    assert set(PRESETS.values()) <= {design.config for design in usual}
    (own,) = plan(PRESETS["8x8"], [], {"weight_bytes": ["1 MiB", "1048576"]}, [], []).designs
    assert (own.config.rows, own.config.activation_bytes) == (8, 32768)
    assert own.config.weight_bytes == 2**20


def test_a_configuration_that_cannot_be_built_is_named_and_left_out(cli):
    done = cli("sweep", chain(), ONE, "--accumulator-bytes 1K,32K")
    assert len(points(done)) == 1
    assert "128K/64K/1K cannot be built: accumulator_bytes" in done.err


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ("--array 16", "ROWSxCOLUMNS"),
        ("--array 8x8,,16x16", "empty"),
        ("--array 3x3", "rows must be"),
        ("--weight-bytes lots", "--weight-bytes"),
        ("--memory flash", "flash"),
        ("--memory 8", "BYTES,LATENCY"),
        ("--memory ,", "BYTES,LATENCY"),
        ("--weight-bits 5", "--weight-bits"),
        ("--confirm 16", "from 1 to 15"),
        ("--confirm best", "--confirm"),
        ("--error-budget 0.1", "auto"),
        ("--jobs 0", "--jobs"),
        ("--config nowhere.toml", "nowhere.toml"),
    ],
)
def test_bad_usage_leaves_earlier_results_whole(cli, options, word):
    Path("out").mkdir()
    Path("out/sweep.json").write_text('{"schema": 1, "graph": "g", "points": []}')
    before = contents("out")
    cli("sweep", chain(), options, "--out out").refused(word)
    assert contents("out") == before


def test_a_hostile_name_stays_text(cli):
    cli("sweep", Path(chain("<img src=x>.json")), ONE)
    page = Path("out/sweep.html").read_text()
    assert "&lt;img src=x&gt;" in page and "<img" not in page


def test_the_area_is_what_yosys_counted():
    assert estimate_area(PRESETS["16x16"])[:2] == (pytest.approx(67_081, rel=0.02), 152)


def test_the_graph_may_be_on_hugging_face(cli, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    monkeypatch.setattr(hub, "list_repo_files", lambda *_, revision: ["chain.json"])
    monkeypatch.setattr(hub, "hf_hub_download", lambda *_, revision: str(chain()))
    assert len(points(cli("sweep hf://me/model/chain.json", ONE))) == 1
