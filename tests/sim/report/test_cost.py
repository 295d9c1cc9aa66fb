"""What a report says of the host's work, the footprint and the energy."""

import csv
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import systolith
from systolith.api import workload_for
from systolith.check.interpreter import Interpreter
from systolith.examples import EXAMPLES
from systolith.options import Options
from systolith.report.events import count_events
from tests.sim.graph_files import chain, classifier

NETWORK = next(example.path for example in EXAMPLES if example.name == "tflite_network")
ZERO = """
int4_mac = 0
int8_mac = 0
requantizer_multiply = 0
vector_operation = 0
activation_buffer_byte = 0
weight_buffer_byte = 0
accumulator_byte = 0
"""


def prose(text):
    return " ".join(text.split())


def test_the_hosts_work_stands_beside_every_time(cli):
    # The host reads 48 floats and writes 48 bytes, and then reads 3 bytes and writes 3 floats.
    omitted = "the host's time for 1 start of the accelerator, and 2 host steps with 0 MACs and 255"
    done = cli("run", classifier(), "--backend estimate --clock 50 --out out")
    assert done.report()["host"] == {"steps": 2, "macs": 0, "bytes": 255}
    assert f"inferences a second. That leaves out {omitted} bytes." in prose(done.out)
    assert omitted in prose(cli("inspect classifier.json").out)
    assert prose(cli("compare out out").out).count(f"cycles leave out {omitted}") == 2
    assert omitted in prose(
        cli("sweep classifier.json --array 8x8 --weight-bytes 16K --out out").out
    )
    for page in ("out/report.html", "out/sweep.html"):
        assert omitted.replace("'", "&#39;") in Path(page).read_text()


def test_the_hosts_share_of_the_macs(cli):
    report = cli("run", classifier(), "--backend estimate --out out").report()
    report["layers"][0]["macs"], report["total"]["macs"] = 3000, 8000
    Path("out/report.json").write_text(json.dumps(report))
    assert "3k MACs (37.5% of all)" in prose(cli("compare out out").out)
    host = systolith.run("classifier.json", backend="reference").report["host"]
    assert host == {"steps": 1, "macs": 144, "bytes": 4 * (48 + 144 + 3)}


def test_the_summary_of_the_examples_has_the_hosts_work(cli):
    done = cli("examples tflite_network --backend estimate")
    report = done.report("systolith-out/tflite_network")
    titles, _, row = done.out.splitlines()[-3:]
    assert "Starts Host steps Host MACs Host bytes" in prose(titles)
    assert row.split()[5:-1] == [str(x) for x in (report["segments"], *report["host"].values())]


def test_the_footprint_is_that_of_the_export(cli):
    footprint = cli("run", NETWORK, "--backend estimate --out out").report()["footprint"]
    program = workload_for(NETWORK, Options(backend="estimate")).compile()
    assert footprint["memory_bytes"] == program.memory_bytes > sum(len(x) for _, x in program.image)
    assert 224 * 1024 < footprint["storage_bytes"] == systolith.Config().storage_bytes


def test_the_events_of_a_layer_that_can_be_counted_by_hand():
    """One weight tile of 16 x 16 nibbles, through which one pixel passes."""
    shape = {"input_shape": (1, 1, 16), "kernel": 1}
    total = systolith.run_layer("conv", backend="estimate", **shape).report["total"]
    events, weights = total["events"], total["bytes"]["weights"]
    assert (events["int4_mac"], events["int8_mac"]) == (256, 0)
    assert events["requantizer_multiply"] == 16
    assert events["activation_buffer_byte"] == 4 * 16  # Loaded, read, written and stored.
    assert events["weight_buffer_byte"] == 2 * weights
    assert events["accumulator_byte"] == 3 * 16 * 4


@pytest.mark.parametrize("array", ["16x16", "9x6"])
def test_the_bus_bytes_are_those_that_the_commands_move(array):
    program = workload_for(NETWORK, Options(backend="estimate", array=array)).compile()
    interpreter = Interpreter(program.config, np.zeros(program.memory_bytes, np.uint8))
    for segment in program.segments:
        for command in segment.commands:
            interpreter.execute(command)
    beats = sum(count for name, count in interpreter.counters.items() if name.endswith("_beats"))
    commands = sum(segment.command_bytes for segment in program.segments)
    assert sum(count_events(program), Counter())["bus_byte"] == 16 * beats + commands


def test_each_layer_pays_for_its_own_weights(cli):
    report = cli("run", chain(), "--backend estimate --out out").report()
    total, layers = report["total"], report["layers"]
    assert total["events"]["bus_byte"] == sum(total["bytes"].values())
    assert all(layer["events"]["bus_byte"] > 8 * 9 * 8 // 2 for layer in layers)
    energies = [layer["energy_microjoules"] for layer in layers]
    assert sum(energies) == pytest.approx(total["energy_microjoules"])
    with open("out/layers.csv", newline="") as file:
        assert [float(row["energy_microjoules"]) for row in csv.DictReader(file)] == energies


@pytest.mark.parametrize(
    ("memory", "price"), [("sram", 12.5), ("dram", 162.5), ("8,99", 12.5), ("8,100", 162.5)]
)
def test_the_bus_is_priced_by_the_kind_of_memory(cli, memory, price):
    Path("prices.toml").write_text(ZERO)
    done = cli("run", chain(), "--backend estimate --energy prices.toml --out out --memory", memory)
    total = done.report()["total"]
    assert total["energy_microjoules"] == pytest.approx(sum(total["bytes"].values()) * price / 1e6)
    assert "microjoules, by the prices in prices.toml" in prose(done.out)


def test_a_larger_buffer_costs_more_for_each_byte(tmp_path):
    def price(size):
        config = systolith.Config(weight_bytes=size * 1024)
        report = systolith.run(chain(tmp_path / "c.json"), backend="estimate", config=config).report
        return report["energy"]["picojoules"]["weight_buffer_byte"]

    assert [price(size) for size in (4, 8, 16, 32, 1024)] == [1.25, 1.25, 1.77, 2.5, 12.5]


def test_a_sweep_and_a_comparison_use_the_given_prices(cli):
    text = "# 1 µJ\r\n" + ZERO.replace("int4_mac = 0", "int4_mac = 1e6") + "sram_byte = 0"
    Path("prices.toml").write_text(text, "utf-16")
    macs = 3 * 8 * 8 * 8 * 9 * 8
    done = cli("sweep", chain(), "--array 8x8 --weight-bytes 16K --energy prices.toml --out out")
    (point,) = json.loads(Path("out/sweep.json").read_text())["points"]
    assert point["energy_microjoules"] == macs and f"{macs:,}" in done.out
    cli("run chain.json --backend estimate --out a")
    cli("run chain.json --backend estimate --out b --energy prices.toml")
    shown = cli("compare a b").out
    assert "picojoules of int4_mac: 0.2 in A, 1000000.0 in B" in shown
    assert f"{macs:,}" in next(line for line in shown.splitlines() if line.startswith("Total"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mac = 1", "'mac' is not a setting; they are int4_mac"),
        ("int4_mac = -1", "int4_mac must be a number of picojoules"),
        ("int4_mac = nan", "int4_mac must be"),
        ("int4_mac = inf", "int4_mac must be"),
        ("int4_mac = true", "int4_mac must be"),
        ("int4_mac = '0.2 pJ'", "int4_mac must be"),
        ("int4_mac = 0,2", "not valid TOML"),
        ("# nothing", "no price"),
    ],
)
def test_bad_prices(cli, text, message):
    Path("prices.toml").write_text(text)
    cli("run", chain(), "--backend estimate --energy prices.toml").refused("prices.toml", message)


@pytest.mark.parametrize(
    "command", ["run --backend estimate", "sweep --array 8x8 --weight-bytes 16K"]
)
def test_a_memory_that_is_faster_than_the_bus(cli, command):
    assert cli(command, chain(), "--memory 16,1").err == ""
    assert cli(command, chain(), "--memory 64,1").err.count("64,1 is faster than the bus") == 1


def test_a_released_report_is_compared_with_a_new_one(cli, shared):
    new = cli("run", shared / "cases/tflite/kws_dscnn/graph.tflite", "--backend estimate --out out")
    done = cli("compare", shared / "released/run", "out")
    total = next(line for line in done.out.splitlines() if line.startswith("Total")).split()
    assert total[1:3] == ["27,389", f"{new.report()['total']['cycles']:,}"]
    assert "1 host step with 0 MACs. B's" in prose(done.out)
    assert "uJ B" in done.out and "uJ A" not in done.out and "None" not in done.out


def test_the_released_columns_and_keys_keep_their_places(cli, shared):
    cli("run", chain(), "--backend estimate --out run")
    cli("sweep chain.json --array 8x8 --weight-bytes 16K --out sweep")
    for name in ("run/layers.csv", "sweep/sweep.csv"):
        old, new = ((x / name).read_text().splitlines()[0] for x in (shared / "released", Path()))
        assert new.startswith(f"{old},")
    for name, rows in (("run/report.json", "layers"), ("sweep/sweep.json", "points")):
        old, new = (json.loads((x / name).read_text()) for x in (shared / "released", Path()))
        assert old.keys() < new.keys() and old[rows][0].keys() < new[rows][0].keys()


def test_the_vector_units_work_is_in_every_form_of_the_report(cli):
    transformer = next(example.path for example in EXAMPLES if example.name == "onnx_transformer")
    done = cli("run", transformer, "--backend estimate --out out")
    total, layers = done.report()["total"], done.report()["layers"]
    cycles = [layer["vector_cycles"] for layer in layers]
    assert 0 < sum(cycles) == total["vector_cycles"] < total["cycles"]
    lanes = systolith.Config().vector_lanes
    assert 0 < total["events"]["vector_operation"] <= lanes * total["vector_cycles"]
    with open("out/layers.csv", newline="") as file:
        assert [int(row["vector_cycles"]) for row in csv.DictReader(file)] == cycles
    sentence = f"The vector unit works in {total['vector_cycles'] / total['cycles']:.1%} of"
    assert sentence in prose(done.out) and sentence in Path("out/report.html").read_text()
    assert " Vec " in done.out
    assert "Vec" not in cli("run", chain(), "--backend estimate --out out").out
