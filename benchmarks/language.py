"""What a language model costs: cycles as the context grows, and the time and memory of a run.

Prints the tables in docs/language.md: `python -m benchmarks.language [MODEL]`. It downloads the
default model, and simulates for about a quarter of an hour.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import systolith
from benchmarks.common import print_table
from systolith.report.schema import Report
from systolith_model.language import read_model

MODEL = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
STORY = "Once upon a time, in a small village by the sea, there lived an old man and his cat. "
PROMPT_TOKENS = 32
CONTEXTS = (128, 1280)


class Measured(NamedTuple):
    report: Report
    seconds: float
    megabytes: float
    """The peak of the largest process, which is the host's."""


def _prompt(model: str) -> str:
    """The shortest start of the story that has `PROMPT_TOKENS`."""
    tokenizer, text = read_model(model).tokenizer, STORY * 4
    starts = (text[:end] for end in range(len(text)))
    return next(x for x in starts if len(tokenizer.encode(x)) >= PROMPT_TOKENS)


def _generate(model: str, prompt: str, tokens: int, backend: str) -> Measured:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "systolith", "generate", model, f"--prompt={prompt}"]
        command += [f"--tokens={tokens}", "--ignore-eos", f"--backend={backend}", f"--out={out}"]
        start, child = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            raise SystemExit(f"systolith generate failed on {backend}")
        report = json.loads(Path(out, "report.json").read_text())
    return Measured(report, time.perf_counter() - start, usage.ru_maxrss / 1024)


def growth(model: str, prompt: str) -> Iterator[tuple[str, ...]]:
    """The cycles are estimates."""
    for context in CONTEXTS:
        report, _, megabytes = _generate(model, prompt, context - PROMPT_TOKENS, "estimate")
        generation = report["generation"]
        figures = (
            context,
            generation["prefill"]["cycles"],
            generation["decode"][-1]["cycles"],
            generation["cache_bytes"],
            report["footprint"]["memory_bytes"],
            round(megabytes),
        )
        yield tuple(f"{figure:,}" for figure in figures)


def simulation(model: str, prompt: str, tokens: int) -> Iterator[tuple[str, str]]:
    systolith.setup(build=True)
    report, seconds, megabytes = _generate(model, prompt, tokens, "verilator")
    generation, simulated = report["generation"], report["simulation"]["seconds"]
    yield "Text", repr(generation["text"])
    yield "Values that match the golden model", f"{report['checked']['values']:,}"
    yield f"Cycles for a prompt of {PROMPT_TOKENS}", f"{generation['prefill']['cycles']:,}"
    yield "Cycles for the slowest token", f"{max(x['cycles'] for x in generation['decode']):,}"
    yield "Seconds in all", f"{seconds:,.0f}"
    yield "Of those, in the simulator", f"{simulated / seconds:.0%}"
    yield "Peak MB of the host's process", f"{megabytes:,.0f}"
    yield "MB of simulated memory", f"{(report['footprint']['memory_bytes'] or 0) / 2**20:,.0f}"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=MODEL)
    parser.add_argument("--tokens", type=int, default=20, help="to simulate, from 2; 0 for none")
    chosen = parser.parse_args(arguments)
    prompt = _prompt(chosen.model)
    if chosen.tokens:
        print_table(("On Verilator", ""), simulation(chosen.model, prompt, chosen.tokens))
    headings = ("Context", "Prompt", "A token", "Cache bytes", "Memory bytes", "Host MB")
    print_table(headings, growth(chosen.model, prompt))


if __name__ == "__main__":
    main()
