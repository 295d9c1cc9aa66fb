"""The mutants and the probes, which both rewrite a design's Verilog."""

import json
import tomllib
from pathlib import Path

import pytest

import systolith_hw
from systolith.regress import coverage, mutation
from systolith.regress.bins import PROBES
from systolith.regress.cases import Case, Target, run_case
from systolith.regress.checks import baseline
from systolith.regress.configs import SMALL
from systolith.regress.mutants import choose, mutated, possible
from systolith.regress.netlist import netlist


def test_the_mutants_are_seeded_and_spread_over_the_hardware():
    lines = netlist(SMALL)
    mutants = choose(lines, 240, 0)
    assert mutants == choose(lines, 240, 0) != choose(lines, 240, 1)
    assert len({mutant.place for mutant in mutants}) == 240


def test_every_hardware_file_with_logic_is_mutated():
    package = Path(systolith_hw.__file__).parent
    drives_signals = {
        file.relative_to(package).as_posix()
        for file in package.rglob("*.py")
        if "m.d." in file.read_text()
    }
    only_wires = {"bus/unit.py", "verilog/ram.py"}
    not_in_this_design = {"bus/narrow.py"}
    mutants = choose(netlist(mutation.CONFIG), 60, 0)
    assert {
        mutant.source.file for mutant in mutants
    } >= drives_signals - only_wires - not_in_this_design


def test_a_plusarg_switches_one_mutant_on():
    lines = netlist(SMALL)
    mutants = [x for x in possible(lines) if x.source.file == "compute/pe.py"]
    mutants = [x for x in mutants if x.change.startswith("update")]
    verilog, failures = mutated(lines, mutants), []
    for chosen in (0, 1):
        with Target(SMALL, "icarus", verilog, (f"+mutant={chosen}",)).bench() as bench:
            runs = (run_case(bench, Case("streams.random", seed), "icarus") for seed in range(2))
            failures.append(any(failure for _, failure in runs))
    assert failures == [False, True]


def test_every_explanation_of_a_survivor_is_about_code_that_exists():
    mutants = possible(netlist(mutation.CONFIG))
    entries = tomllib.loads(mutation.SURVIVORS.read_text())["survivor"]
    assert [x for x in entries if not any(mutation.explains(x, mutant) for mutant in mutants)] == []
    assert all(entry["reason"] for entry in entries)


def test_the_recorded_timing_is_that_of_this_design():
    assert list(json.loads(baseline.FILE.read_text())) == list(baseline.STREAMS)
    with Target(baseline.CONFIG).bench() as bench:
        for seed in (30, 0, 7):
            assert run_case(bench, Case("streams.baseline", seed), "verilator")[1] is None


@pytest.mark.parametrize(
    ("survivors", "explanation", "status"),
    [
        (0, None, 0),
        (1, None, 1),
        (1, "false", 0),
        (2, "false", 1),
        (2, "true", 1),
    ],
)
def test_the_verdict_needs_kills_and_reasons(cli, monkeypatch, survivors, explanation, status):
    entries = (
        f"[[survivor]]\nfile = '{mutant.source.file}'\nchange = '{mutant.change}'\ncode = ''\n"
        f"equivalent = {explanation}\nreason = 'Because.'\n"
        for mutant in choose(netlist(mutation.CONFIG), survivors if explanation else 0, 0)
    )
    Path("survivors.toml").write_text("".join(entries))
    monkeypatch.setattr(mutation, "SURVIVORS", Path("survivors.toml"))
    monkeypatch.setattr(mutation, "first_failure", lambda _, n: "a test" if n > survivors else None)
    finished = cli("mutate --mutants 20 --jobs 1 --out out")
    assert finished.status == status
    assert finished.out.count("SURVIVED") == survivors
    assert json.loads(Path("out/mutation.json").read_text())["killed"] == 20 - survivors


def test_a_design_that_fails_as_it_is_kills_nothing(cli, monkeypatch):
    monkeypatch.setattr(mutation, "first_failure", lambda verilog, number: "a test")
    finished = cli("mutate --mutants 2 --jobs 1 --out out")
    assert (finished.status, finished.out) == (1, "")
    assert "fails without a mutant" in finished.err


def test_every_probe_finds_its_signals():
    verilog = coverage.probed(SMALL)
    assert [name for name in PROBES if f"// {name}\n" not in verilog] == []


def test_the_copies_of_an_expression_are_mutated_together():
    lines = netlist(SMALL)
    mutants = [x for x in choose(lines, 10**6, 0) if "reader.idle & writer.idle" in x.source.text]
    assert mutants and all(len(mutant.copies) == 2 for mutant in mutants)
    assert mutated(lines, mutants[:1]).count("mutant == 1") == 3


def test_an_explanation_can_name_one_expression_of_a_line():
    entry = {"file": "buffers/activations.py", "code": "asking =", "change": ["& becomes |"]}
    mutants = [x for x in possible(netlist(SMALL)) if mutation.explains(entry, x)]
    entry["expression"] = "store__valid &"
    assert len(mutants) > sum(mutation.explains(entry, mutant) for mutant in mutants) == 2
