"""One step of a language model as C: a token in, and the logits of the next one out.

The model's state is its position. The key-value cache stays in the program's memory, and each
step moves the addresses in the commands that read and write it.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from systolith.driver.sliding import SlidingProgram
from systolith.export.c_text import loops
from systolith.export.model import Model, Port, read, run, write
from systolith.export.self_test import Sample
from systolith.export.steps.step import refuse_if
from systolith.export.tables import Tables
from systolith.generation.image import Image
from systolith.generation.phases import DECODE, Plan, prepare
from systolith.generation.request import check_options
from systolith.options import FilePath, Options
from systolith.runs.hardware import choose_hardware
from systolith_model.errors import blame, require
from systolith_model.execute import execute
from systolith_model.graph import Array, Tensor
from systolith_model.language import read_model
from systolith_model.language.cache import Cache
from systolith_model.language.decoder import Batch, Decoder
from systolith_model.language.model import EMBEDDING
from systolith_model.operators.checks import INT32

DEFAULT_CONTEXT = 256


def language_model(name: FilePath, context: int | None, options: Options) -> tuple[Model, Sample]:
    check_options(options)
    hardware, source = choose_hardware(options), read_model(name)
    with blame(file=str(name)):
        longest = source.dimensions.context
        context = min(DEFAULT_CONTEXT, longest) if context is None else context
        require(0 < context <= longest, f"--context must be from 1 to {longest:,}, not {context:,}")
        plans = {DECODE: Plan(Batch(1, context - 1), range(context))}
        (phase,) = prepare(source, plans, replace(options, backend="estimate"), hardware)
        model = _model(phase.decoder, image := Image([phase]), image.programs[phase])
        model.warnings += [*hardware.warnings, *phase.workload.assumptions]

        decoder = phase.decoder
        token = int(np.random.default_rng(options.seed).integers(source.vocabulary))
        values = execute(decoder.graph, decoder.inputs([token], 0) | Cache().windows(decoder, 0))
    return model, Sample([np.array([token], INT32)], [values[decoder.graph.outputs[0]]])


def _model(decoder: Decoder, image: Image, sliding: SlidingProgram) -> Model:
    graph, context, vocabulary = decoder.graph, decoder.batch.window + 1, decoder.model.vocabulary
    program = sliding.at(0).update
    tables = Tables(replace(program, image=tuple(image.blobs()), memory_bytes=image.size))
    (segment,), position = program.segments, tables.add_state(np.zeros(1, INT32))
    (logits,), rows = segment.outputs, _rows(decoder, tables)
    moves = tables.add(moving := list(_moves(sliding)), np.uint64)
    statements = [
        "const int32_t token = *(const int32_t *)inputs[0];\nint32_t position;",
        read(position, "&position", 4),
        refuse_if(f"token < 0 || token >= {vocabulary} || position >= {context}"),
        *(write(x.address, f"&{rows[x.name]}", x.size) for x in segment.inputs),
        loops(
            {"k": len(moving)},
            f"const uint64_t bytes = {moves.at('k', '1')} + position * {moves.at('k', '2')};",
            write(f"(uint32_t){moves.at('k', '0')}", "&bytes", 8),
        ),
        run(0),
        read(logits.address, "outputs[0]", logits.size),
        "position++;",
        write(position, "&position", 4),
    ]
    return Model(
        replace(graph, inputs=tuple(x.name for x in segment.inputs), outputs=(logits.name,)),
        tables,
        inputs=[Port("token", Tensor((1,), INT32))],
        outputs=[Port("logits", graph.tensors[logits.name])],
        statements=statements,
        macros={"CONTEXT": context, "VOCABULARY": vocabulary},
        manifest={"language": {"context": context, "vocabulary": vocabulary}},
    )


def _rows(decoder: Decoder, tables: Tables) -> dict[str, str]:
    """For each of the graph's inputs: its first element in a table, by `token` or `position`."""
    window, tensors = decoder.batch.window, decoder.graph.tensors
    first = decoder.inputs([0], 0)
    # The mask of each later position hides one place fewer.
    mask = tables.add(np.pad(first["mask"].reshape(-1), (0, window)))
    real = decoder.model.tensors[EMBEDDING].real()
    rows = {
        "mask": mask.at("position"),
        "embeddings": tables.add(real, tensors["embeddings"].dtype).at("token", "0"),
    }
    turns: dict[str, list[Array]] = {name: [] for name in first if name not in rows}
    for position in range(window + 1):
        inputs = decoder.inputs([0], position)
        for name, table in turns.items():
            table.append(inputs[name].reshape(-1))
    return rows | {name: tables.add(x).at("position", "0") for name, x in turns.items()}


def _moves(sliding: SlidingProgram) -> Iterator[tuple[int, int, int]]:
    """For each command that moves: the address of the 8 bytes that hold what changes, their value
    at position 0, and what each position adds."""
    patches = (sliding.at(position).update.image for position in (0, 1))
    for (address, before), (_, after) in zip(*patches, strict=True):
        start = next(at for at in range(len(before)) if before[at] != after[at])
        first, second = (int.from_bytes(x[start : start + 8], "little") for x in (before, after))
        yield address + start, first, second - first
