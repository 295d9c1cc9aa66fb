"""What a language model costs: the time and memory of a run, and cycles as the context grows.

Prints the tables in docs/language.md: `python -m benchmarks.language [MODEL]`. It downloads the
default model, and simulates for several minutes.
"""

import argparse
import io
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from typing import Any, NamedTuple

import psutil

import systolith
from benchmarks.common import print_table
from systolith.report.schema import Report
from systolith_model.language import read_model

MODEL = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
STORY = "Once upon a time, in a small village by the sea, there lived an old man and his cat. "
PROMPT_TOKENS = 32
CONTEXT = 128


class Measured(NamedTuple):
    report: Report
    ready: float
    """The host's CPU seconds until the prompt began."""
    host: float
    simulator: float
    """CPU seconds, as are the host's."""
    megabytes: float
    seconds: float = 0


class _Stopwatch(io.StringIO):
    """The first text to appear is the prompt, just before it runs."""

    first = 0.0

    def write(self, text: str) -> int:
        self.first = self.first or time.process_time()
        return len(text)


def _prompt(model: str) -> str:
    """The shortest start of the story that has `PROMPT_TOKENS`."""
    tokenizer, text = read_model(model).tokenizer, STORY * 4
    starts = (text[:end] for end in range(len(text)))
    return next(x for x in starts if len(tokenizer.encode(x)) >= PROMPT_TOKENS)


def _generate(*arguments: Any, **options: Any) -> Measured:
    with tempfile.TemporaryDirectory() as out:
        options |= {"ignore_eos": True, "stream": (watch := _Stopwatch()), "progress": True}
        report = systolith.generate(*arguments, out=out, **options).report
    own, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    host, simulator = (usage.ru_utime + usage.ru_stime for usage in (own, children))
    return Measured(report, watch.first, host, simulator, own.ru_maxrss * 1024 / 1e6)


def measure(*arguments: Any, **options: Any) -> Measured:
    """`generate` in a process of its own. Its peak memory and the simulator's are added up."""
    start, simulator_bytes = time.perf_counter(), 0
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        running = pool.submit(_generate, *arguments, **options)
        while not wait([running], timeout=1).done:
            with suppress(psutil.Error):
                for child in psutil.Process().children(recursive=True):
                    if child.name() == "simulator":
                        simulator_bytes = max(simulator_bytes, child.memory_info().rss)
        found, seconds = running.result(), time.perf_counter() - start
    return found._replace(seconds=seconds, megabytes=found.megabytes + simulator_bytes / 1e6)


def simulation(model: str, prompt: str, tokens: int) -> Iterator[tuple[str, str]]:
    systolith.setup(build=True)
    run = measure(model, prompt, tokens, context=CONTEXT)
    if mismatch := run.report["mismatch"]:
        raise SystemExit(mismatch["message"])
    generation, cpu = run.report["generation"], run.host + run.simulator
    slowest = max(token["cycles"] for token in generation["decode"])
    yield "Text", repr(generation["text"])
    yield "Tokens, with every bit matched", f"{generation['tokens']}"
    yield "Values compared", f"{run.report['checked']['values']:,}"
    yield (
        f"Cycles for a prompt of {generation['prompt_tokens']}",
        f"{generation['prefill']['cycles']:,}",
    )
    yield f"Cycles for the slowest token, at a context of {CONTEXT}", f"{slowest:,}"
    yield "CPU seconds in all", f"{cpu:,.0f}"
    yield "Of those, before the prompt begins", f"{run.ready:,.0f}"
    yield "Of those, in the simulator", f"{run.simulator:,.0f} ({run.simulator / cpu:.1%})"
    simulated = run.report["simulation"]["seconds"]
    yield "Seconds by the clock", f"{run.seconds:,.0f}"
    yield "Of those, in the simulator", f"{simulated:,.0f} ({simulated / run.seconds:.1%})"
    yield "Peak MB of the host and the simulator together", f"{run.megabytes:,.0f}"


def growth(model: str, prompt: str) -> Iterator[tuple[str, ...]]:
    """The cycles are estimates. The last row is the second over the first."""
    rows = []
    for context in (CONTEXT, 10 * CONTEXT):
        run = measure(model, prompt, context - PROMPT_TOKENS + 1, backend="estimate")
        generation = run.report["generation"]
        cycles = generation["prefill"]["cycles"], generation["decode"][-1]["cycles"]
        sizes = generation["cache_bytes"], run.report["footprint"]["memory_bytes"] or 0
        rows.append((context, *cycles, *sizes, round(run.megabytes)))
        yield tuple(f"{figure:,}" for figure in rows[-1])
    yield "Growth", *[f"{after / before:.2f}" for before, after in zip(*rows, strict=True)][1:]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=MODEL)
    parser.add_argument("--tokens", type=int, default=20, help="to simulate, from 2; 0 for none")
    chosen = parser.parse_args(arguments)
    if chosen.tokens == 1:
        parser.error("--tokens is 0, or 2 or more: the prompt alone gives the first token")
    prompt = _prompt(chosen.model)
    if chosen.tokens:
        print_table(("On Verilator", ""), simulation(chosen.model, prompt, chosen.tokens))
    headings = ("Context", "Prompt", "A token", "Cache bytes", "Memory bytes", "Host MB")
    print_table(headings, growth(chosen.model, prompt))


if __name__ == "__main__":
    main()
