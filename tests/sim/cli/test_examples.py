import json
from pathlib import Path

import pytest

from systolith.cli import examples
from systolith.cli.examples import ALL
from systolith_model import extras


def test_every_example_matches_on_the_rtl(cli):
    done = cli("examples")
    assert done.status == 0, done.err
    summary = done.out[done.out.rindex("\nGraph ") :].splitlines()[3:]
    assert [(row.split()[0], row.split()[-1]) for row in summary] == [
        (example.name, "match") for example in ALL
    ]
    assert done.out.count("\nTotal ") == len(ALL)


@pytest.mark.slow
def test_icarus_names_what_it_leaves_out(cli, monkeypatch):
    cli("examples --backend estimate")
    reports = {x.name: Path("systolith-out", x.name, "report.json") for x in ALL}
    cycles = {
        name: json.loads(file.read_text())["total"]["cycles"] for name, file in reports.items()
    }
    monkeypatch.setattr(examples, "ICARUS_CYCLES", min(cycles.values()))
    done = cli("examples --backend icarus --out icarus")
    assert done.status == 0, done.err
    assert [folder.name for folder in Path("icarus").iterdir()] == [min(cycles, key=cycles.get)]
    left_out = done.out[done.out.index("Left out") :]
    assert [name for name in cycles if name not in left_out] == [min(cycles, key=cycles.get)]


@pytest.mark.slow
def test_full_size(cli):
    report = cli("examples --full --backend estimate").report("systolith-out/tvm_detector")
    assert report["inputs"][0]["shape"] == [1, 3, 416, 416]
    cli("examples --full --backend icarus").refused("Left out", "tvm_detector")


def test_without_its_extra_the_language_model_is_left_out(cli, monkeypatch):
    monkeypatch.setattr(examples, "ALL", (ALL[0], ALL[-1]))
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    finished = cli("examples --backend estimate --jobs 1 --out out")
    assert finished.status == 0
    assert f"{ALL[-1].name} is left out" in finished.err
    assert [folder.name for folder in Path("out").iterdir()] == [ALL[0].name]


def test_an_unknown_example_lists_the_known(cli):
    cli("examples resnet").refused(ALL[0].name)
