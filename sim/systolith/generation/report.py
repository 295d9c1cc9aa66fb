"""One report of all the runs. A layer's figures are its sums over the runs of its phase."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from systolith.driver.program import Counters
from systolith.generation.phases import DECODE, PREFILL, Phase
from systolith.report.build import build_report
from systolith.report.limits import limit
from systolith.report.schema import Checked, Generation, Host, Mismatch, Report, Spent, Work
from systolith.report.timeline import Timeline
from systolith.runs.outcome import Outcome


@dataclass
class _Runs:
    """Those of one phase."""

    phase: Phase
    outcome: Outcome = field(default_factory=Outcome)
    """The last one's, with the counters of all."""
    cycles: list[int] = field(default_factory=list)
    layers_checked: int = 0

    @cached_property
    def report(self) -> Report:
        report = build_report(self.phase.workload, self.outcome, {})
        for layer in report["layers"]:
            count = len(self.cycles) * self.phase.decoder.model.copies(layer["name"])
            layer["macs"] *= count
            layer["executed_macs"] *= count
            layer["utilization"] *= count
            layer["events"] = {event: count * each for event, each in layer["events"].items()}
            layer["energy_microjoules"] *= count
            layer["name"] = f"{self.phase.name}/{layer['name']}"
            if layer["cycles"]:
                config, memory = self.phase.workload.hardware
                layer["limit"] = limit(layer, memory, config.bus_bits)
        report["total"] = _sum(report["layers"], report["clock_mhz"])
        return report

    def spent(self, cycles: int, runs: int) -> Spent:
        """Energy follows from the commands, which are the same in each run."""
        energy = self.report["total"]["energy_microjoules"] * runs / len(self.cycles)
        spent = Spent(
            cycles=cycles, starts=runs * self.report["segments"], energy_microjoules=energy
        )
        if cycles and (clock := self.report["clock_mhz"]):
            spent["milliseconds"] = cycles / clock / 1000
        return spent


class Tally:
    """Takes the outcomes of the runs, in order."""

    def __init__(self, phases: Sequence[Phase]) -> None:
        self._options = phases[0].workload.options
        self.runs: dict[str, _Runs] = {}
        self.mismatch: Mismatch | None = None
        self._values = self._cycles = 0
        self.timeline = Timeline([], {})
        """Empty without `--trace`, since it grows with each command of each run."""
        self._last = Outcome()

    def add(self, phase: Phase, outcome: Outcome, where: str) -> None:
        """`where` names the run in the message of a mismatch."""
        runs = self.runs.setdefault(phase.name, _Runs(phase))
        earlier = runs.outcome.turns or [Counters()] * len(outcome.turns)
        turns = [a + b for a, b in zip(earlier, outcome.turns, strict=True)]
        runs.outcome = self._last = replace(outcome, outputs=(), tensors={}, turns=turns)
        runs.cycles.append(sum(turn.cycles for turn in outcome.turns))
        runs.layers_checked = max(runs.layers_checked, outcome.checked["layers"])
        self._values += outcome.checked["values"]
        if self._options.trace:
            self._extend_timeline(outcome)
        self._cycles += runs.cycles[-1]
        if mismatch := outcome.mismatch:
            mismatch["layer"] = f"{phase.name}/{mismatch['layer']}"
            mismatch["message"] += f" (in {where})"
            self.mismatch = mismatch

    def report(self) -> Report:
        parts = [(len(runs.cycles), runs.report) for runs in self.runs.values()]
        report = parts[-1][1].copy()
        report["layers"] = [layer for _, part in parts for layer in part["layers"]]
        report["total"] = _sum([part["total"] for _, part in parts], report["clock_mhz"])
        report["segments"] = sum(count * part["segments"] for count, part in parts)
        report["host"] = Host(
            steps=sum(count * part["host"]["steps"] for count, part in parts),
            macs=sum(count * part["host"]["macs"] for count, part in parts),
            bytes=sum(count * part["host"]["bytes"] for count, part in parts),
        )
        layers = sum(runs.layers_checked for runs in self.runs.values())
        report["checked"] = Checked(layers=layers, values=self._values)
        report["mismatch"], report["inputs"], report["outputs"] = self.mismatch, [], []
        report["assumptions"] = [*report["assumptions"], *self._last.assumptions]
        report["warnings"] = [*report["warnings"], *self._last.warnings]
        return report

    def _extend_timeline(self, outcome: Outcome) -> None:
        *earlier, _ = (runs.outcome for runs in self.runs.values())
        layers, now = sum(len(x.counters) for x in earlier), self._cycles
        turns, commands = outcome.timeline
        self.timeline.turns.extend((layers + n, (now + a, now + b)) for n, (a, b) in turns)
        for unit, spans in commands.items():
            self.timeline.commands.setdefault(unit, []).extend((now + a, now + b) for a, b in spans)


def describe_generation(
    tally: Tally, *, prompt: str, prompt_tokens: int, tokens: int, text: str | None, ended: bool
) -> Generation:
    prefill, decode = tally.runs[PREFILL], tally.runs.get(DECODE)
    decoder = prefill.phase.decoder
    position = sum(decoder.model.copies(x) * decoder.position_bytes(x) for x in decoder.cached)
    generation = Generation(
        prompt=prompt,
        prompt_tokens=prompt_tokens,
        tokens=tokens,
        text=text,
        ended=ended,
        cache_bytes=position * (prompt_tokens + tokens - 1),
        prefill=prefill.spent(sum(prefill.cycles), len(prefill.cycles)),
        decode=[decode.spent(cycles, 1) for cycles in decode.cycles] if decode else [],
    )
    if milliseconds := generation["prefill"].get("milliseconds"):
        generation["prompt_tokens_per_second"] = 1000 * prompt_tokens / milliseconds
    if milliseconds := sum(token.get("milliseconds", 0) for token in generation["decode"]):
        generation["tokens_per_second"] = 1000 * len(generation["decode"]) / milliseconds
    return generation


def _sum(parts: Sequence[Work], clock: float | None) -> Work:
    def by_key(counts: Sequence[dict[str, int]]) -> dict[str, int]:
        total = Counter[str]()
        for part in counts:
            total.update(part)
        return dict(total)

    cycles = sum(part["cycles"] for part in parts)
    total = Work(
        macs=sum(part["macs"] for part in parts),
        executed_macs=sum(part["executed_macs"] for part in parts),
        cycles=cycles,
        utilization=sum(part["utilization"] * part["cycles"] for part in parts) / max(cycles, 1),
        causes=by_key([part["causes"] for part in parts]),
        vector_cycles=sum(part["vector_cycles"] for part in parts),
        bytes=by_key([part["bytes"] for part in parts]),
        events=by_key([part["events"] for part in parts]),
        energy_microjoules=sum(part["energy_microjoules"] for part in parts),
    )
    if clock and cycles:
        total["milliseconds"] = cycles / clock / 1000
    return total
