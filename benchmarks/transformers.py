"""How close pretrained transformers stay to their float results, without calibration.

Prints the table in docs/transformers.md: `python -m benchmarks.transformers`. It downloads
all-MiniLM-L6-v2, and also measures any float graph that `--graph` and `--input` name.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from benchmarks.common import print_table
from systolith_model.execute import execute
from systolith_model.formats import ReadOptions, read_graph
from systolith_model.graph import Array, Graph
from systolith_model.quantize import quantize
from systolith_model.quantize.measure import signal_to_noise

Bits = Literal[4, 8]

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TOKENS = 64
SENTENCES = (
    "The quick brown fox jumps over the lazy dog.",
    "A systolic array multiplies matrices by passing data between neighbouring cells, so that each "
    "value is read from memory once.",
    "How do I reset my password?",
    "Rain.",
    "Interest rates rose for the third month in a row, and analysts expect that the housing market "
    "will cool before the end of the year, although wages have kept pace with prices in most "
    "regions.",
    "She poured the tea and waited for him to speak.",
    "def add(a, b): return a + b",
    "Le chat dort sur le canapé.",
)


def _results(graph: Graph, inputs: dict[str, Array], bits: Bits) -> tuple[Array, Array]:
    integer = quantize(graph, weight_bits=bits, inputs=inputs)
    return execute(graph, inputs)[graph.outputs[0]], execute(integer, inputs)[graph.outputs[0]]


def embedding_cosines(bits: Bits) -> Array:
    """For each sentence. An embedding is the mean over the tokens that are not padding."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding(length=TOKENS)
    texts = tokenizer.encode_batch(list(SENTENCES))
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    inputs = {name: np.array([getattr(x, field) for x in texts]) for name, field in fields.items()}
    options = ReadOptions(input_shapes=dict.fromkeys(inputs, (1, TOKENS)))
    graph = read_graph(Path(hf_hub_download(REPOSITORY, "onnx/model.onnx")), options)
    mask = inputs["attention_mask"][..., None]
    a, b = ((states * mask).sum(axis=1) for states in _results(graph, inputs, bits))
    return np.asarray(np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b)))


def measure(path: Path | None, data: Path | None) -> Iterator[tuple[str, ...]]:
    widths: tuple[Bits, ...] = (8, 4)
    cosines = [embedding_cosines(bits) for bits in widths]
    for name, statistic in (("mean", np.mean), ("least", np.min)):
        cells = (f"{statistic(x):.4f}" for x in cosines)
        yield ("all-MiniLM-L6-v2", f"Cosine of the embedding, {name} of {len(SENTENCES)}", *cells)
    if path and data:
        graph = read_graph(path, ReadOptions())
        inputs = {graph.inputs[0]: np.load(data)}
        ratios = (signal_to_noise(*_results(graph, inputs, bits)) for bits in widths)
        yield (path.stem, "Signal-to-noise ratio of the output", *(f"{x:.1f} dB" for x in ratios))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graph", type=Path, help="a further float graph, with one input")
    parser.add_argument("--input", type=Path, help="its input, as .npy")
    options = parser.parse_args(arguments)
    print_table(("Model", "Measure", "8 bits", "4 bits"), measure(options.graph, options.input))


if __name__ == "__main__":
    main()
