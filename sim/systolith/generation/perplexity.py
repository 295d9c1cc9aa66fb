"""Judges a language model, as its file defines it and as the hardware runs it, on a text."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from systolith.garbage import seldom_collected
from systolith.generation.backends import Computed, require_finite
from systolith.generation.image import Image
from systolith.generation.phases import PREFILL, Phase, Plan, prepare
from systolith.generation.report import Tally
from systolith.generation.request import check_options
from systolith.options import Data, FilePath, Options
from systolith.progress import show_progress
from systolith.report.schema import Accuracy
from systolith.runs.hardware import choose_hardware
from systolith.runs.outcome import Outcome
from systolith.runs.results import saving
from systolith.runs.rtl import choose_design, finish_waves
from systolith.runs.runner import Result
from systolith.runs.shares import simulate_apart
from systolith.runs.waves import choose_window
from systolith.workers import Workers
from systolith_model.errors import InputError, blame, require
from systolith_model.files import read_bytes
from systolith_model.files.text import decode
from systolith_model.graph import Array
from systolith_model.language import read_model
from systolith_model.language.decoder import Batch

CONTEXT = 256
_LARGEST_LOGARITHM = 700
"""JSON has no infinity."""


@seldom_collected()
def evaluate(
    name: FilePath,
    data: Data,
    context: int | None,
    confirm: int,
    options: Options,
    workers: Workers,
) -> Result:
    """The text is cut into pieces of `context` tokens, each of which starts with an empty cache."""
    check_options(options)
    text, hardware, model = _read_text(data), choose_hardware(options), read_model(name)
    with blame(file=str(name)):
        most, start = model.dimensions.context, model.tokenizer.encode("")[:1]
        context = min(CONTEXT, most) if context is None else context
        require(2 <= context <= most, f"--context must be from 2 to its {most:,}, not {context:,}")
        pieces = list(_pieces(model.tokenizer.encode(text), start, context))
        if not pieces:
            raise InputError("the text has fewer than two tokens", file=str(data))
        rows, confirm = len(pieces[0]) - 1, min(confirm, len(pieces))
        plans = {PREFILL: Plan(Batch(rows, 0, every_row=True), [0] * max(confirm, 1))}
        unconfirmed = options.uses_rtl and not confirm
        chosen = replace(options, backend="golden") if unconfirmed else options
        (phase,) = prepare(model, plans, chosen, hardware)
        (reference,) = prepare(model, plans, replace(options, backend="reference"), hardware)

        tally, scores = Tally([phase]), []
        padded = [[*piece[:-1], *[0] * (rows + 1 - len(piece))] for piece in pieces]
        with saving(chosen) as results:
            with (
                closing(_confirm(phase, padded[:confirm], results.waves, workers)) as confirmed,
                show_progress("Evaluating", len(pieces), "pieces", enabled=options.progress) as bar,
            ):
                for number, (piece, tokens) in enumerate(zip(pieces, padded, strict=True)):
                    simulated = next(confirmed, None)
                    right = simulated if simulated and simulated.match else None
                    outcome = right or Computed().run(phase, 0, tokens, _ignore)
                    if simulated or not number:
                        where = f"piece {number} of the text, counted from 0"
                        tally.add(phase, simulated or outcome, where)
                    expected = Computed().run(reference, 0, tokens, _ignore)
                    scores.append(_scores(outcome.outputs[0], expected.outputs[0], piece[1:]))
                    bar(number + 1)
                next(confirmed, None)  # The simulation ends, and leaves its waves.
            report = tally.report()
            report["warnings"] += finish_waves(results.waves)
            if unconfirmed:
                causes = "with --backend golden", "without --confirm"
                report["warnings"] = [x.replace(*causes) for x in report["warnings"]]
            scored = np.concatenate(scores, axis=1)
            report["accuracy"] = _accuracy(scored, confirm if report["match"] else 0)
            results.write(report, {}, tally.timeline)
    return Result(report, (), {})


def _confirm(
    phase: Phase, pieces: Sequence[Sequence[int]], waves: Path | None, workers: Workers
) -> Generator[Outcome, None, None]:
    """A piece is one run, which reads no cache."""
    if not pieces:
        return
    workload, decoder = phase.workload, phase.decoder
    design = choose_design(workload.options, workload.hardware.config)
    image = Image([phase])
    window = choose_window(workload.options, image.until_first_token())
    program, inputs = image.programs[phase].at(0).program, [decoder.inputs(x, 0) for x in pieces]
    with closing(
        simulate_apart(workload, design, program, inputs, workers, _ignore, waves, window)
    ) as runs:
        for outcome in runs:
            yield replace(outcome, outputs=(outcome.tensors[decoder.graph.outputs[0]],))


def _ignore(spent: int) -> None:
    """The bar counts whole pieces."""


def _read_text(data: Data) -> str:
    if not isinstance(data, str | PathLike):
        raise InputError("the data for a language model is the path of a text file")
    text = decode(read_bytes(Path(data)))
    if "\0" in text:
        raise InputError("it is not text, which a language model is judged on", file=str(data))
    return text


def _pieces(tokens: Sequence[int], start: Sequence[int], context: int) -> Iterator[list[int]]:
    """Each token but the first is predicted once. Every piece begins as the model wants it to."""
    for at in range(0, len(tokens) - 1, context - 1):
        yield [*(start or tokens[at : at + 1]), *tokens[at + 1 : at + context]]


def _scores(found: Array, expected: Array, targets: Sequence[int]) -> Array:
    """For each target: its surprise for both, their divergence, and whether they agree."""
    rows = np.arange(len(targets))
    ours, files = _log_softmax(found[rows]), _log_softmax(expected[rows])
    divergence = (np.exp(files) * (files - ours)).sum(axis=1)
    agree = ours.argmax(axis=1) == files.argmax(axis=1)
    return np.stack([-ours[rows, targets], -files[rows, targets], divergence, agree])


def _log_softmax(logits: Array) -> Array:
    require_finite(logits)
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def _accuracy(scores: Array, confirmed: int) -> Accuracy:
    ours, files, divergence, agreement = scores.mean(axis=1).tolist()
    return Accuracy(
        perplexity=float(np.exp(min(ours, _LARGEST_LOGARITHM))),
        reference_perplexity=float(np.exp(min(files, _LARGEST_LOGARITHM))),
        divergence=divergence,
        agreement=agreement,
        samples=scores.shape[1],
        confirmed=confirmed,
    )
