"""Runs on the RTL, with graphs of our own."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import systolith
from systolith.runs import rtl
from tests.sim.graph_files import chain, classifier, colours, contents


@pytest.fixture
def small(cli):
    """Options for hardware that Icarus builds and starts quickly."""
    sizes = "activation_bytes = 4096\nweight_bytes = 2048\naccumulator_bytes = 1024\n"
    Path("small.toml").write_text(sizes)
    return "--backend icarus --array 4x4 --config small.toml"


def test_a_run_matches_and_its_dump_is_the_references(cli):
    done = cli("run", chain(), "--dump --trace --out out")
    report = done.report()
    assert (report["match"], report["cycles_from"], report["segments"]) == (True, "rtl", 1)
    assert "MATCH: " in done.out
    assert report["simulation"]["cycles"] > report["total"]["cycles"] > 0
    assert report["total"]["cycles"] == systolith.run("chain.json").report["total"]["cycles"]
    expected = systolith.run("chain.json", backend="reference", dump=True)
    np.testing.assert_array_equal(np.load("out/outputs.npz")["output_0"], expected.outputs[0])
    tensors = np.load("out/tensors.npz")
    assert {"image", "first.scaled", "first.out", "second.scaled", "third.out"} < set(tensors.files)
    for name in tensors.files:
        np.testing.assert_array_equal(tensors[name], expected.tensors[name])

    slices = [x for x in json.loads(Path("out/trace.json").read_text())["traceEvents"] if "ts" in x]
    names = [x["name"] for x in slices]
    assert set(names) == {
        "first",
        "second",
        "third",
        "weights",
        "load",
        "compute",
        "drain",
        "store",
    }
    assert all(0 <= x["ts"] <= x["ts"] + x["dur"] <= report["total"]["cycles"] for x in slices)
    computing = sum(x["dur"] for x in slices if x["name"] == "compute")
    assert computing >= report["total"]["causes"]["computing"]
    assert 'id="timeline"' in Path("out/report.html").read_text()


def test_stalls_and_slow_memory_cost_cycles_and_change_no_bit(cli):
    plain, stalled, slow = (
        cli("run", chain(), options, "--out", out).report(out)
        for out, options in (("a", ""), ("b", "--stalls 0"), ("c", "--memory dram"))
    )
    assert (plain["stalls"], stalled["stalls"]) == (None, 0)
    assert "B: b (counted by the RTL)\nstalls: None in A, 0 in B" in cli("compare a b").out
    assert stalled["match"] and slow["match"]
    assert plain["total"]["cycles"] < min(stalled["total"]["cycles"], slow["total"]["cycles"])


def test_a_small_run_never_loads_amaranth(cli):
    cli("setup --build")
    script = (
        "import sys, systolith.cli as c; print(c.invoke(sys.argv[1:]), 'amaranth' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, "run", chain()], capture_output=True)
    assert (done.stdout.split()[-2:], done.stderr) == ([b"0", b"False"], b"")


def test_eval_confirms_samples(cli):
    line = "--calibration data.npz --confirm 3 --out out"
    report = cli("eval", classifier(), "--data", colours(), line).report()
    assert (report["backend"], report["match"]) == ("verilator", True)
    assert (report["accuracy"]["confirmed"], report["accuracy"]["top1"]) == (3, 0.75)
    assert report["simulation"]["cycles"] > 3 * report["total"]["cycles"]


def test_a_saved_model_gives_the_same_outputs(cli):
    np.save("input.npy", np.load(colours())["inputs"][:1])
    line = "--input input.npy --backend golden --save-tflite models/saved.tflite --out out"
    cli("run", classifier(), line).report()
    again = systolith.run("models/saved.tflite", input="input.npy")
    assert again.match and again.outputs[0].flags.writeable
    assert 4 in [layer["weight_bits"] for layer in again.report["layers"]]
    np.testing.assert_array_equal(again.outputs[0], np.load("out/outputs.npz")["output_0"])


def test_a_graph_with_no_layer_needs_no_rtl(cli, monkeypatch):
    monkeypatch.setattr(rtl, "design", None)
    done = cli("run", chain(names=()), "--out out")
    assert (done.report()["match"], done.report()["total"]["cycles"]) == (None, 0)
    assert np.load("out/outputs.npz")["output_0"].shape == (1, 8, 8, 8)


def alter(monkeypatch, pattern, replacement, count=1):
    original = rtl.design

    def altered(config):
        verilog, found = re.subn(pattern, replacement, original(config), count=count)
        assert found, f"the Verilog no longer has {pattern}"
        return verilog

    monkeypatch.setattr(rtl, "design", altered)


def test_a_broken_pe_is_traced_to_the_first_layer(cli, small, monkeypatch):
    alter(monkeypatch, r"assign products = ", "assign products = 64 + ")
    done = cli("run", chain(size=3, channels=4), small, "--dump --out out")
    report = json.loads(Path("out/report.json").read_text())
    assert (done.status, report["match"]) == (1, False)
    mismatch = report["mismatch"]
    assert (mismatch["layer"], mismatch["tensor"]) == ("first", "first.out")

    golden = systolith.run("chain.json", backend="golden", dump=True)
    found, expected = np.load("out/tensors.npz")["first.out"], golden.tensors["first.out"]
    where = mismatch["coordinate"]
    assert 0 < mismatch["wrong_elements"] <= mismatch["elements"] == expected.size
    assert mismatch["rtl"] != mismatch["golden"] == expected[*where]
    assert (found != expected).any()
    assert f"MISMATCH: layer 'first' is first wrong at {where}, where the RTL has" in done.out
    assert (np.load("out/outputs.npz")["output_0"] != golden.outputs[0]).any()


def test_a_hang_names_the_unit_and_keeps_earlier_results(cli, small, monkeypatch):
    cli("run", chain(names=["only"], size=2, channels=4), small, "--waves --out out").report()
    before = contents("out")
    assert b"Icarus" in before["waves.fst"][:400]
    monkeypatch.setitem(rtl._PATIENCE, "icarus", 200)
    alter(monkeypatch, r"\(m_axi_bvalid\)", "(1'b0)")
    done = cli("run chain.json", small, "--waves --out out")
    assert (done.status, done.out) == (1, "")
    assert "store" in done.err.lower() and "out/waves-failed.fst" in done.err
    after = contents("out")
    assert after.pop("waves-failed.fst") and after.pop("waves-failed.gtkw")
    assert after == before


def test_a_job_that_runs_far_too_long_is_stopped(cli, small, monkeypatch):
    monkeypatch.setitem(rtl._PATIENCE, "icarus", 100)
    monkeypatch.setattr(rtl, "_OVERRUN", 0)
    done = cli("run", chain(size=6, channels=4), small, "--out out")
    assert done.status == 1 and "is still at work after" in done.err
