"""`systolith regress`."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from systolith.cli import output
from systolith.cli.options import BUS, VERILOG, WAVES_CYCLES, WORKERS, out_option, takes
from systolith.cosim import SIMULATORS, Design, WaveSpan, simulate
from systolith.cosim.waves import write_layout
from systolith.errors import InputError
from systolith.options import Options, parse_cycles
from systolith.regress import results
from systolith.regress.cases import Target
from systolith.regress.cases import replay as run_replay
from systolith.regress.checks import DEFAULT_SEEDS, TESTS
from systolith.regress.configs import DEFAULT, NAMED
from systolith.regress.regression import regress
from systolith.regress.replays import read_replay
from systolith.regress.suite import Settings
from systolith.regress.suites import SEEDED, SUITES
from systolith.report.folder import writing
from systolith.runs.hardware import choose_hardware
from systolith.runs.own_design import check_configuration, load_design
from systolith_hw.config import Config
from systolith_model.errors import require


@takes(*BUS, VERILOG, WAVES_CYCLES, *WORKERS, out_option(output.RESULTS_FOLDER / "regress"))
@click.command("regress")
@click.option(
    "--seeds",
    metavar="N",
    type=click.IntRange(1, 10**6),
    help=f"Random layers on each array; the other tests in proportion.  [default: {DEFAULT_SEEDS}]",
)
@click.option("--seed", metavar="S", type=click.IntRange(0), default=0, help="The first seed.")
@click.option("--suite", type=click.Choice(list(SUITES)), multiple=True, help="[default: all]")
@click.option(
    "--test",
    metavar="NAME",
    type=click.Choice(list(TESTS)),
    multiple=True,
    help="A seeded test, such as streams.vector, in place of whole suites.",
)
@click.option("--backend", type=click.Choice(SIMULATORS), multiple=True, help="[default: both]")
@click.option(
    "--config",
    metavar="|".join([*NAMED, "FILE"]),
    multiple=True,
    help="The hardware, by name or in TOML.  [default: all that have names]",
)
@click.option("--array", metavar="16x16", multiple=True, help="The hardware, by rows x columns.")
@click.option(
    "--coverage/--no-coverage",
    default=None,
    help="Measure coverage, and fail below its goals.  [default: unless an option above is given]",
)
@click.option("--replay", metavar="FILE", type=Path, help="Run one saved failure, with waveforms.")
def command(
    seeds: int | None,
    seed: int,
    suite: tuple[str, ...],
    test: tuple[str, ...],
    backend: tuple[str, ...],
    config: tuple[str, ...],
    array: tuple[str, ...],
    bus_bits: int | None,
    id_bits: int | None,
    coverage: bool | None,
    replay: Path | None,
    out: Path,
    verilog: tuple[str, ...],
    waves_cycles: str | None,
    jobs: int | None,
    scheduler: str | None,
) -> int:
    """Check the RTL and the driver with random, directed and formal tests.

    The status is 1 if any test fails or none runs. After an interruption, the same command
    goes on from where it stopped.
    """
    hardware = partial(Options, bus_bits=bus_bits, id_bits=id_bits)
    chosen = [*(hardware(config=name) for name in config), *(hardware(array=x) for x in array)]
    require(
        chosen or (bus_bits, id_bits) == (None, None),
        "--bus-bits and --id-bits need the hardware to apply to: give --config or --array",
    )
    configs = [choose_hardware(options).config for options in chosen]
    configs, simulators = [*dict.fromkeys(configs)], tuple(dict.fromkeys(backend))
    if replay:
        return _replay(replay, configs, simulators, verilog, WaveSpan(parse_cycles(waves_cycles)))
    require(waves_cycles is None, "--waves-cycles needs --replay")
    if coverage and backend and "verilator" not in backend:
        raise InputError("only Verilator measures coverage")
    require(not (suite and test), "give --suite or --test, not both")
    suite = suite or tuple(name.partition(".")[0] for name in test)
    design = None
    if verilog:
        configs, suite = configs or [DEFAULT], suite or SEEDED
        require(len(configs) == 1, "--verilog is one design, so give one --config or --array")
        require(not coverage, "coverage is measured on the generated design, not on --verilog")
        require({*suite} <= {*SEEDED}, f"the suites that run --verilog are {', '.join(SEEDED)}")
        design = _own_design(verilog, configs[0], simulators or SIMULATORS)
    whole = seeds is None and not (seed or suite or backend or configs)
    settings = Settings(
        seed=seed,
        seeds=DEFAULT_SEEDS if seeds is None else seeds,
        configs=tuple(configs or NAMED.values()),
        simulators=simulators or SIMULATORS,
        coverage=whole if coverage is None else coverage,
        verilog=design,
        tests=test,
    )
    suites = list(dict.fromkeys(suite or SUITES))
    report = regress(settings, suites, out, workers=jobs, scheduler=scheduler)
    output.say(*results.describe(report, output.width()))
    output.say(f"Results: {out / results.JSON} and {results.JUNIT}")
    return int(not report["success"])


def _own_design(files: Sequence[str], config: Config, simulators: Sequence[str]) -> Design:
    """A design that cannot be used is bad input, and not a failure of every test."""
    designs = [load_design(files, config, simulator) for simulator in simulators]
    with simulate(designs[0], simulators[0]) as device:
        check_configuration(device, designs[0], config)
    return designs[0]


def _replay(
    file: Path,
    configs: Sequence[Config],
    simulators: Sequence[str],
    verilog: Sequence[str],
    window: WaveSpan,
) -> int:
    """Waves that pass get another name, so that those of the failure remain to compare with."""
    saved = read_replay(file)
    require(len(simulators) <= 1, "a replay runs on one --backend")
    require({*configs} <= {saved.config}, "a replay runs on the configuration that it failed on")
    simulator, files = next(iter(simulators), saved.simulator), verilog or saved.verilog
    design = _own_design(files, saved.config, [simulator]) if files else None
    with writing(file.parent):
        staging = tempfile.TemporaryDirectory(prefix=".partial-", dir=file.parent)
    with staging:
        recorded, target = Path(staging.name, "waves.fst"), Target(saved.config, simulator, design)
        commands, failure = run_replay(saved.steps, target, recorded, window)
        kept = "There are no waveforms: the replay ends before --waves-cycles"
        if recorded.exists():
            waves = file.with_name(file.stem + (".fst" if failure else "-passed.fst"))
            with writing(waves):
                layout = write_layout(recorded.replace(waves))
            kept = f"Waveforms: {waves}, with the layout {layout.name}"
    verdict = f"FAILED: {failure}" if failure else "PASSED"
    output.say(*commands, *verdict.splitlines(), kept)
    return int(failure is not None)
