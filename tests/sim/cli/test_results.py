"""The files of a run, and what happens to earlier ones."""

import csv
import os
import resource
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from rich.cells import cell_len

import systolith
from systolith.cli.output import default_folder
from systolith.examples import EXAMPLES
from systolith.report import files, html
from tests.sim.graph_files import HOSTILE, chain, classifier, contents


def test_the_report_follows_the_interface(cli):
    done = cli("run", chain(), "--backend estimate --clock 50")
    report = done.report("systolith-out/chain")
    total, layers = report["total"], report["layers"]
    assert (report["schema"], report["backend"], report["match"]) == (1, "estimate", None)
    assert [layer["name"] for layer in layers] == ["first", "second", "third"]
    assert {(x["op"], x["placement"], x["weight_bits"]) for x in layers} == {
        ("conv2d", "accelerator", 4)
    }
    assert layers[0]["fused"] == ["first.scaled", "first.out"]
    assert total["macs"] == total["executed_macs"] == 3 * 8 * 8 * 8 * 9 * 8
    assert total["cycles"] == sum(x["cycles"] for x in layers) == sum(total["causes"].values())
    assert total["utilization"] == pytest.approx(total["macs"] / 256 / total["cycles"])
    assert total["milliseconds"] == pytest.approx(total["cycles"] / 50_000)
    assert total["inferences_per_second"] == pytest.approx(1000 / total["milliseconds"])
    assert report["files"] == ["layers.csv", "report.html", "report.json"]
    assert f"{total['cycles']:,}" in done.out
    with open("systolith-out/chain/layers.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [int(row["cycles"]) for row in rows] == [layer["cycles"] for layer in layers]
    assert {row["cycles_from"] for row in rows} == {"estimate"}
    assert int(rows[0]["weight_bytes"]) == layers[0]["bytes"]["weights"] > 0


def test_a_float_graph_has_host_steps_and_errors(cli):
    report = cli("run", classifier(), "--backend golden --out out").report()
    assert [(x["op"], x["placement"], x["weight_bits"]) for x in report["layers"]] == [
        ("quantize", "host", None),
        ("conv2d", "accelerator", 4),
        ("dequantize", "host", None),
    ]
    golden = np.load("out/outputs.npz")["output_0"]
    (exact,) = systolith.run(classifier(), backend="reference").outputs
    ratio = 10 * np.log10((exact**2).sum() / ((golden - exact) ** 2).sum())
    assert report["outputs"][0]["snr_db"] == pytest.approx(ratio, abs=0.01)


def test_wider_weights_change_no_value(cli):
    (graph,) = (example.path for example in EXAMPLES if example.name == "tosa_conv_int4")
    done = cli("run", graph, "--backend golden --weight-bits 8 --out out")
    assert done.report()["outputs"][0]["snr_db"] == 200
    assert "output_0 equals that of the file's graph" in done.out


@pytest.mark.parametrize("width", [80, 120])
@pytest.mark.parametrize("command", ["run --backend estimate --clock 100", "inspect"])
def test_the_table_fits(cli, monkeypatch, command, width):
    monkeypatch.setenv("COLUMNS", str(width))
    names = [f"{'层' * 20}_a_long_and_common_beginning_{index}" for index in range(2)]
    lines = cli(command, chain(names=names, size=200, channels=64)).out.splitlines()
    rows = [line for line in lines if "200x200x64 " in line]
    assert [row.split()[0][-2:] for row in rows] == ["_0", "_1"]
    assert max(map(cell_len, rows)) <= width
    assert max(map(len, lines)) <= width


def test_names_stay_text(cli):
    done = cli("run", chain(names=HOSTILE), "--backend golden --dump --out out")
    assert [x["name"] for x in done.report()["layers"] if x["macs"]] == list(HOSTILE)
    assert "[bold red]x[/]" in done.out
    shown = cli("inspect chain.json --commands").out
    assert all(line.isprintable() for line in (done.out + shown).split("\n"))
    with open("out/layers.csv", newline="") as file:
        rows = list(csv.reader(file))
    assert rows[1][0] == "'" + HOSTILE[0]
    assert not any(cell.startswith("=") or "\n" in cell for row in rows for cell in row)
    assert not any("../" in name for name in zipfile.ZipFile("out/tensors.npz").namelist())
    tensors = np.load("out/tensors.npz")
    keys = {tensor["name"]: tensor["key"] for tensor in done.report()["tensors"]}
    assert (tensors[keys[HOSTILE[2] + ".out"]] == np.load("out/outputs.npz")["output_0"]).all()


def test_awkward_keys_stay_apart(cli):
    names = ("file", "file.npy", "file_npy", "allow_pickle", "a/../b", "a/__/b")
    result = systolith.run(chain(names=names), backend="reference", dump=True, out="out")
    tensors = np.load("out/tensors.npz")
    for tensor in result.report["tensors"]:
        np.testing.assert_array_equal(tensors[tensor["key"]], result.tensors[tensor["name"]])
    assert {"file", "file_npy", "allow_pickle", "a/__/b"} < set(tensors.files)


def test_a_graphs_name_cannot_leave_the_results_folder(cli):
    cli("run", chain("...json"), "--backend reference").report("systolith-out/graph")


@pytest.mark.parametrize(
    "name", ["Qwen3-0.6B/", "Qwen3-0.6B.gguf", "hf://Qwen/Qwen3-0.6B", "hf://a/b/Qwen3-0.6B.onnx"]
)
def test_only_a_file_loses_its_suffix_in_the_results_folder(cli, name):
    Path("Qwen3-0.6B").mkdir()
    assert default_folder(name) == Path("systolith-out/Qwen3-0.6B")


def test_stale_results_go_and_the_users_files_stay(cli):
    cli("run", chain(), "--backend golden --dump --out out").report()
    Path("out/trace.json").write_text("mine")
    Path("out/.systolith-partial-killed").mkdir()
    cli("run chain.json --backend estimate --out out").report()
    assert sorted(contents("out")) == ["layers.csv", "report.html", "report.json", "trace.json"]


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), (MemoryError, 3)])
def test_a_failure_leaves_earlier_results_whole(cli, monkeypatch, error, status):
    cli("run", chain(), "--backend reference --dump --out out").report()
    before = contents("out")

    def fail(*_):
        raise error

    monkeypatch.setattr(html, "render", fail)
    assert cli("run chain.json --backend reference --seed 1 --out out").status == status
    assert cli("run chain.json --backend reference --out new/inner").status == status
    assert contents("out") == before
    assert not Path("new").exists()


def test_a_full_disk_leaves_earlier_results_whole(cli):
    cli("run", chain(), "--backend reference --out out").report()
    before = contents("out")
    done = subprocess.run(
        [
            sys.executable,
            "-B",
            *"-m systolith run chain.json --backend reference --out out".split(),
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (3, "error: cannot write out: File too large\n")
    assert contents("out") == before


def test_ctrl_c_waits_until_all_files_are_in_place(cli, monkeypatch):
    cli("run", chain(), "--backend reference --dump --out out").report()
    replace = os.replace

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        replace(*arguments)

    monkeypatch.setattr(os, "replace", interrupted)
    assert cli("run chain.json --backend reference --seed 7 --out out").status == 130
    after = contents("out")
    assert sorted(after) == ["layers.csv", "outputs.npz", "report.html", "report.json"]
    assert b"seed 7" in after["report.json"] and b"seed 7" in after["report.html"]


def test_two_runs_at_once_leave_the_results_of_one(cli, monkeypatch):
    write = files.write

    def overtaken(*arguments):
        monkeypatch.setattr(files, "write", write)
        write(*arguments)
        systolith.run("chain.json", backend="reference", dump=True, out="out")

    monkeypatch.setattr(files, "write", overtaken)
    report = cli("run", chain(), "--backend reference --seed 7 --out out").report()
    assert report["assumptions"] == ["the input is random (seed 7)"]
    assert sorted(contents("out")) == report["files"]
