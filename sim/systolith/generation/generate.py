"""Writes text: the prompt in batches, and then a token at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TextIO

import numpy as np
from threadpoolctl import threadpool_limits

from systolith.garbage import seldom_collected
from systolith.generation.backends import Backend, open_backend, require_finite
from systolith.generation.display import show_text
from systolith.generation.phases import Phase, plan, prepare
from systolith.generation.report import Tally, describe_generation
from systolith.generation.request import Request, check_options
from systolith.options import FilePath, Options
from systolith.runs.hardware import choose_hardware
from systolith.runs.results import saving
from systolith.runs.rtl import finish_waves
from systolith.runs.runner import Result
from systolith_model.errors import blame
from systolith_model.graph import Array
from systolith_model.language import read_model
from systolith_model.language.tokenizer import Continuation

_OUTPUTS = ("prompt_tokens", "tokens", "logits")
_MOST_ESTIMATED_WEIGHTS = 2**28
"""Of a larger model, `estimate` compiles only a few blocks."""


@dataclass
class _Written:
    continuation: Continuation
    tokens: list[int]
    logits: list[Array]
    ended: bool = False


@seldom_collected()
def generate(name: FilePath, request: Request, options: Options, stream: TextIO | None) -> Result:
    check_options(options)
    hardware, model = choose_hardware(options), read_model(name)
    with blame(file=str(name)):
        prompt = request.prompt_tokens(model)
        weights = sum(tensor.size for tensor in model.tensors.values())
        if options.backend == "estimate" and weights > _MOST_ESTIMATED_WEIGHTS:
            model = model.sampled()
        phases = prepare(
            model, plan(len(prompt), request.tokens, request.context), options, hardware
        )
        tally = Tally(phases)
        with saving(options) as results:
            # The golden model's products are small, and BLAS's threads would mostly wait.
            threads = None if options.backend == "reference" else 1
            with open_backend(phases, results.waves) as backend, threadpool_limits(threads):
                written = _write(backend, phases, prompt, request, tally, stream)
            report = tally.report()
            report["warnings"] += [*request.unused(options.backend), *finish_waves(results.waves)]
            computed = options.backend != "estimate"
            report["generation"] = describe_generation(
                tally,
                prompt=request.prompt,
                prompt_tokens=len(prompt),
                tokens=len(written.tokens) if computed else request.tokens,
                text=written.continuation.text if computed else None,
                ended=written.ended,
            )
            logits = np.array(written.logits, np.float32).reshape(-1, model.vocabulary)
            outputs = (np.array(prompt, np.int32), np.array(written.tokens, np.int32), logits)
            arrays = dict(zip(_OUTPUTS, outputs, strict=True)) if computed else {}
            results.write(report, {"outputs.npz": arrays}, tally.timeline)
    return Result(report, tuple(arrays.values()), {})


def _write(
    backend: Backend,
    phases: Sequence[Phase],
    prompt: Sequence[int],
    request: Request,
    tally: Tally,
    stream: TextIO | None,
) -> _Written:
    """Stops at the end of the text, or at the first run that is wrong."""
    options, tokenizer = phases[0].workload.options, phases[0].decoder.model.tokenizer
    written = _Written(Continuation(tokenizer, prompt), [], [])
    random, done = np.random.default_rng(options.seed), 0
    runs = [(phase, position) for phase in phases for position in phase.positions]
    total = sum(backend.cost(*run) for run in runs)
    with show_text(stream, total, backend.unit, progress=options.progress) as (show, advance):

        def follow(spent: int) -> None:
            advance(done + spent)

        if not request.chat and options.backend != "estimate":
            show(request.prompt)
        for phase, position in runs:
            end = position + phase.decoder.batch.rows
            outcome = backend.run(phase, position, [*prompt, *written.tokens][position:end], follow)
            tally.add(phase, outcome, f"the {phase.name} run at position {position}")
            done += backend.cost(phase, position)
            follow(0)
            if outcome.mismatch:
                break
            if end < len(prompt) or not outcome.outputs:
                continue
            written.logits.append(outcome.outputs[0][-1])
            written.tokens.append(token := _sample(written.logits[-1], request.temperature, random))
            written.ended = token in tokenizer.stops and not request.ignore_eos
            last = written.ended or len(written.tokens) == request.tokens
            show(written.continuation.add(token, last=last))
            if last:
                break
    return written


def _sample(logits: Array, temperature: float, random: np.random.Generator) -> int:
    """The largest logit after Gumbel noise is a draw from their softmax."""
    require_finite(logits)
    return int(np.argmax(logits + temperature * random.gumbel(size=len(logits))))
