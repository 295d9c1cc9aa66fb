"""`eval --confirm` and `examples` on several processes give what one process gives."""

import json
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from systolith.errors import HardwareError
from systolith.examples import LANGUAGE_MODEL
from systolith.runs import rtl, shares
from systolith.workers import Workers, run_in_order
from tests.sim.graph_files import classifier, colours
from tests.sim.regress.test_interruptions import alive, family, simulator_of, until

EXAMPLES = "examples tosa_conv_int4 tflite_conv_int4 language_model"


@pytest.fixture
def apart(monkeypatch):
    """Each batch is a share of its own."""
    monkeypatch.setitem(shares._SHARE_CYCLES, "verilator", 1)


@contextmanager
def cluster():
    import distributed

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    sizes = {"n_workers": 2, "threads_per_worker": 1, "scheduler_port": 0}
    with distributed.LocalCluster(**sizes, **loopback) as local:
        yield f"--scheduler {local.scheduler_address}"


def results(folder):
    """All but the times, and the checksums of the files that hold those."""
    report = json.loads(Path(folder, "report.json").read_text())
    del report["simulation"]["seconds"], report["checksums"]
    outputs = Path(folder, "outputs.npz")
    arrays = np.load(outputs) if outputs.exists() else {}
    return report, {name: array.tolist() for name, array in arrays.items()}


def confirm(cli, *options):
    return cli("eval", classifier(), "--data", colours(), "--confirm 3", *options)


def fault_in_the_last_sample(monkeypatch, fault):
    run, last = rtl.Bench.run, np.load(colours())["inputs"][2]

    def faulty(bench, program, golden, inputs, *others):
        if any(np.array_equal(x.ravel(), last.ravel()) for x in inputs.values()):
            fault(bench, golden)
        return run(bench, program, golden, inputs, *others)

    monkeypatch.setattr(rtl.Bench, "run", faulty)


def spoil(bench, golden):
    golden.bytes[list(golden.spans.values())[-1]] ^= 1


def test_results_and_errors_keep_their_order():
    lines = ["sleep 0.3; echo slow", "echo quick"]
    assert list(run_in_order(subprocess.getoutput, lines, Workers(2))) == ["slow", "quick"]


def test_samples_on_two_processes(cli, apart, monkeypatch):
    assert confirm(cli, "--jobs 2 --out two").report("two")["match"]
    monkeypatch.setitem(shares._SHARE_CYCLES, "verilator", 10**6)
    confirm(cli, "--jobs 1 --out one")
    (one, values), (two, shared_values) = results("one"), results("two")
    resets = two.pop("simulation")["cycles"] - one.pop("simulation")["cycles"]
    assert (one, values) == (two, shared_values)
    assert 0 < resets < 50


def test_a_later_mismatch_has_the_cycle_of_one_simulation(cli, apart, monkeypatch):
    fault_in_the_last_sample(monkeypatch, spoil)
    assert confirm(cli, "--jobs 1 --out shares").status == 1
    monkeypatch.setitem(shares._SHARE_CYCLES, "verilator", 10**6)
    assert confirm(cli, "--jobs 1 --out one").status == 1
    report, _ = results("shares")
    assert "in run 2 of the data" in report["mismatch"]["message"]
    assert report["mismatch"]["cycle"] > 2 * report["total"]["cycles"]
    assert results("shares") == results("one")


@pytest.mark.slow
@pytest.mark.parametrize("hangs", [False, True])
def test_a_fault_that_needs_a_fresh_simulator_is_not_lost(cli, apart, monkeypatch, hangs):
    def fault(bench, golden):
        if not bench.device.job_cycles:
            spoil(bench, golden)
            if hangs:
                raise HardwareError("it hangs")

    fault_in_the_last_sample(monkeypatch, fault)
    done = confirm(cli, "--jobs 1 --out out")
    assert done.status == 1
    assert "simulation that starts at run 2" in " ".join((done.out + done.err).split())


@pytest.mark.slow
def test_a_wrong_design_is_found_by_a_worker(cli, apart, monkeypatch):
    monkeypatch.setitem(shares._SHARE_CYCLES, "icarus", 1)
    original = rtl.design
    monkeypatch.setattr(rtl, "design", lambda x: re.sub(r"\(m_axi_bvalid\)", "(1'b0)", original(x)))
    one, two = (confirm(cli, "--backend icarus --config small --jobs", n) for n in (1, 2))
    assert one.status == two.status == 1
    assert one.err[one.err.index("error:") :] == two.err[two.err.index("error:") :]


@pytest.mark.slow
def test_every_kind_of_work_on_cores_and_on_a_cluster(cli, apart):
    Path("text.txt").write_text("the array and the array")
    pieces = ("eval", LANGUAGE_MODEL.path, "--data text.txt --context 4 --confirm 2")
    found = []
    with cluster() as scheduler:
        for number, workers in enumerate(("--jobs 1", "--jobs 2", scheduler)):
            shown = cli(EXAMPLES, workers, f"--out {number}")
            assert shown.status == 0, shown.err
            confirm(cli, workers, f"--out {number}/samples").report(f"{number}/samples")
            cli(*pieces, workers, f"--out {number}/pieces").report(f"{number}/pieces")
            lines = [x for x in shown.out.splitlines() if x.startswith(("==", "Total", "the"))]
            found.append((lines, {x.name: results(x) for x in Path(str(number)).iterdir()}))
    assert found[0] == found[1] == found[2]
    assert [report["match"] for report, _ in found[0][1].values()] == [True] * 5


@pytest.mark.slow
def test_ctrl_c_leaves_no_process(cli):
    command = [sys.executable, "-m", "systolith", "examples", "--jobs=2", "--out=out"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        until(lambda: simulator_of(process))
        children = family(process)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].decode().endswith("error: interrupted\n")
    assert process.returncode == 130
    until(lambda: not any(map(alive, children)))
    assert not list(Path().rglob(".systolith-partial-*"))


def test_what_a_cluster_cannot_do_is_refused(cli):
    cli("examples --waves --scheduler unused").refused("--scheduler", "waves")
    confirm(cli, "--stalls 1 --scheduler unused").refused("--stalls", "--scheduler")
    confirm(cli, "--confirm 0 --scheduler unused").refused("--scheduler needs --confirm")
