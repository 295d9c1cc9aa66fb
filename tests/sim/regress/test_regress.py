"""The quick part of the regression, and what it makes of a design that is wrong."""

import json
import re
import shlex
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest

from systolith.cosim import build
from systolith.regress import cases, pytest_suite, regression
from systolith.regress.suite import Findings, Settings, Suite, Task, Verdict
from systolith.regress.suites import SUITES
from systolith_hw.config import Config

SEEDED = "--suite streams --suite faults --suite layers --suite networks"


def results(folder="out"):
    report = json.loads(Path(folder, "regress.json").read_text())
    return report, ElementTree.parse(Path(folder, "junit.xml")).getroot()


@pytest.mark.parametrize(
    "options",
    [
        f"{SEEDED} --backend verilator --config small --seeds 40",
        f"{SEEDED} --backend verilator --config oblong --seeds 20 --seed 40",
        "--suite streams --suite layers --backend verilator --config default --seeds 5",
        "--suite streams --suite layers --backend icarus --config small --seeds 2",
    ],
)
def test_the_seeded_suites_pass(cli, options):
    finished = cli("regress --jobs 1 --out out", options)
    assert finished.status == 0, finished.out + finished.err
    report, junit = results()
    assert report["success"]
    assert report["total"]["passed"] == len(junit.findall("*/testcase")) == int(junit.get("tests"))
    assert report["total"]["passed"] >= 3
    assert report["bins"]["load.unaligned"] + report["bins"]["overlap.compute_drain"] > 0
    assert report["bins"]["wrap.counts"] == 0


def test_single_tests_can_be_chosen(cli):
    options = "--backend verilator --config small --seeds 5 --jobs 1 --out out"
    assert cli("regress --test layers.random --test streams.vector", options).status == 0
    names = [case.get("name").partition("[")[0] for case in results()[1].iter("testcase")]
    assert names == 5 * ["layers.random"] + 2 * ["streams.vector"]
    cli("regress --test streams.vectors").refused("--test", "streams.vector")
    cli("regress --test layers.random --suite faults").refused("--suite or --test")


@pytest.mark.slow
def test_the_seeded_suites_pass_on_split_banks(cli):
    """As on 16x32, two depthwise lines do not fit one vector. No named design has such banks."""
    sizes = {"activation_bytes": 4096, "weight_bytes": 2048, "accumulator_bytes": 4096}
    fields = {"rows": 5, "columns": 18, **sizes}
    assert Config(**fields).read_width == 2 * Config(**fields).bank_width
    Path("split.toml").write_text("".join(f"{name} = {n}\n" for name, n in fields.items()))
    suites = "--suite layers --suite networks --suite streams --seeds 100"
    finished = cli(f"regress {suites} --backend verilator --config split.toml --jobs 1 --out out")
    assert finished.status == 0, finished.out + finished.err


def test_a_wrong_design_gives_a_small_failure_that_replays(cli, monkeypatch):
    right = build.generate_verilog

    def wrong(config):
        """Bit 0 of each beat's first byte is inverted in any write that ends inside a beat."""
        text = right(config).replace("m_axi_wdata", "inner_wdata")
        text = text.replace("inner_wdata", "m_axi_wdata", 1)
        fault = "output [127:0] m_axi_wdata; assign m_axi_wdata = inner_wdata ^ !m_axi_wstrb[15];"
        return text.replace("output [127:0] inner_wdata;", "").replace(
            "endmodule", f"{fault}\nendmodule", 1
        )

    with monkeypatch.context() as patch:
        patch.setattr(build, "generate_verilog", wrong)
        patch.setitem(cases._SHRINK_ATTEMPTS, "icarus", 6)
        finished = cli(
            "regress --suite layers --backend icarus --config small --seeds 3 --out", Path("my out")
        )
        assert finished.status == 1
        report, junit = results("my out")
        assert not report["success"]
        assert (report["total"]["failed"], junit.get("failures")) == (1, "1")
        assert "the golden model has" in junit.find("*/*/failure").get("message")
        assert {point["status"] for point in report["plan"]} == {"failed", "incomplete"}

        command = shlex.split(re.search("with waveforms: systolith (.*)", finished.out)[1])
        again = cli(*map(Path, command))
        assert again.status == 1
        assert "the golden model has" in again.out
        assert "STORE" in again.out
        assert Path(command[-1]).with_suffix(".fst").stat().st_size > 1000
    assert cli(*map(Path, command)).status == 0


def test_a_suite_that_cannot_run_is_skipped_and_nothing_ran_is_a_failure(cli, monkeypatch):
    absent = pytest_suite.pytest_suite("tests/none.py", needs=["no_such_module"])
    monkeypatch.setitem(SUITES, "host", absent)
    finished = cli("regress --suite host --out out")
    assert finished.status == 1
    assert "needs the module no_such_module" in finished.out
    assert "nothing ran" in finished.out
    report, junit = results()
    assert (report["total"]["passed"], junit.get("skipped")) == (0, "1")


def test_an_installed_package_skips_the_suites_of_the_source_tree(tmp_path, monkeypatch):
    monkeypatch.setattr(pytest_suite, "CHECKOUT", tmp_path)
    runnable = {name for name, suite in SUITES.items() if not suite.missing()}
    assert runnable == {"streams", "faults", "layers", "networks"}


def test_pytest_verdicts_reach_the_results(tmp_path, monkeypatch):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_a.py").write_text(
        "import os, pytest\n"
        "def test_good(): assert os.environ['SYSTOLITH_SEED'] == '7'\n"
        "def test_bad(): assert not '\\x1b<'\n"
        "def test_absent(): pytest.skip('no tool')\n"
    )
    (tmp_path / "tests/test_empty.py").touch()
    monkeypatch.setattr(pytest_suite, "CHECKOUT", tmp_path)
    suite = pytest_suite.pytest_suite("tests/test_a.py", "tests/test_empty.py")
    monkeypatch.setitem(SUITES, "host", suite)
    settings = Settings(seed=7, seeds=1, configs=(), simulators=(), coverage=False)
    regression.regress(settings, ["host"], tmp_path, workers=1)
    statuses = [case["status"] for case in results(tmp_path)[0]["suites"]["host"]["cases"]]
    assert statuses == ["passed", "failed", "skipped", "failed"]


def test_a_run_resumes_only_with_the_same_sources_and_settings(tmp_path, monkeypatch):
    ran = []

    def task(name):
        ran.append(name)
        if ran[-1] == "second":
            raise KeyboardInterrupt
        return Findings([Verdict(name, "passed")])

    tasks = [Task(name, partial(task, name)) for name in ("first", "second")]
    monkeypatch.setitem(SUITES, "host", Suite(tasks=lambda settings: tasks))

    def tasks_run(seed, sources):
        ran.clear()
        monkeypatch.setattr(regression, "fingerprint", lambda: sources)
        settings = Settings(seed=seed, seeds=1, configs=(), simulators=(), coverage=False)
        with pytest.raises(KeyboardInterrupt):
            regression.regress(settings, ["host"], tmp_path, workers=1)
        with (tmp_path / "journal.jsonl").open("a") as journal:
            journal.write('{"header": {"sch')
        return len(ran)

    assert [tasks_run(*run) for run in ((0, "a"), (0, "a"), (1, "a"), (1, "b"), (1, "b"))] == [
        2,
        1,
        2,
        2,
        1,
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--suite nothing", "nothing"),
        ("--seeds -1", "--seeds"),
        ("--seeds 0", "--seeds"),
        ("--jobs 0", "--jobs"),
        ("--array 3x3", "rows"),
        ("--config absent.toml", "absent.toml"),
        ("--backend icarus --coverage", "only Verilator"),
        ("--replay absent.json", "absent.json"),
        ("--suite layers --out file/out", "file"),
    ],
)
def test_bad_usage_is_refused(cli, options, words):
    Path("file").touch()
    cli("regress", options).refused(words)


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", '{"schema": 2}', '{"schema": 1, "steps": [{"test": "os.system"}]}']
)
def test_a_bad_replay_file_is_refused(cli, text):
    Path("saved.json").write_text(text)
    cli("regress --replay saved.json").refused("saved.json")
