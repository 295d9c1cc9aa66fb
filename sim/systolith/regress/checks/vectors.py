"""Directed checks of the vector unit: its arithmetic, its long jobs, and what goes wrong."""

from dataclasses import replace
from functools import partial

import numpy as np

from systolith.device import Memory
from systolith.driver import runtime
from systolith.regress import stream_runs as runs
from systolith.regress import values
from systolith.regress.bench import Bench, expect
from systolith.regress.checks import faults
from systolith.regress.checks.streams import blank_layer
from systolith.regress.dice import Dice
from systolith.regress.stream_builder import StreamBuilder
from systolith.regress.streams import vector_stream
from systolith_hw.config import BUS_BYTES, QUEUE_WORDS
from systolith_hw.instructions import (
    INSTRUCTION_FIELDS,
    MOST_INSTRUCTIONS,
    TABLE_ENTRIES,
    VECTOR_REGISTERS,
    Combine,
    Element,
    Finish,
    Instruction,
    LookUp,
    Multiply,
    Reduce,
    Source,
)
from systolith_hw.isa import (
    AWAITED,
    OPCODE_BITS,
    PREFIX,
    WAIT_BITS,
    Load,
    Store,
    Unit,
    Vector,
    encode,
    largest,
)
from systolith_hw.registers import Control, Fault, Wait
from systolith_hw.top import DEADLOCK_CYCLES
from systolith_model.graph import Array

_FAST = Memory(BUS_BYTES, 8)
_WORD = Element.WORD.size
_PAIRS = Instruction(
    a=Source.VECTOR,
    b=Source.SCALAR,
    c=Source.SCALAR,
    vector=Element.WORD,
    scalar=Element.WORD,
    scalar_row_step=_WORD,
)
"""Each value of a list meets each."""
_FLOATS = replace(_PAIRS, in_float=1)
_TWO_OPERANDS = [each for each in Combine if Combine.NONE < each <= Combine.EQUAL]

OPERATIONS = {
    **{f"float {x.name.lower()}": replace(_FLOATS, combine=x) for x in _TWO_OPERANDS},
    **{f"integer {x.name.lower()}": replace(_PAIRS, combine=x) for x in _TWO_OPERANDS[2:]},
    "product": replace(_FLOATS, multiply=Multiply.FLOAT),
    "quotient": replace(_FLOATS, multiply=Multiply.DIVIDE),
    "round": replace(_FLOATS, combine=Combine.ADD, finish=Finish.ROUND),
    "bfloat16": replace(_FLOATS, combine=Combine.ADD, finish=Finish.BFLOAT16),
    "round alone": replace(_FLOATS, finish=Finish.ROUND),
    "bfloat16 alone": replace(_FLOATS, finish=Finish.BFLOAT16),
    "scale": replace(_PAIRS, multiply=Multiply.SCALE),
    "to float": replace(_PAIRS, multiply=Multiply.SCALE, combine=Combine.TO_FLOAT),
}


_WEIGHING = Instruction(
    a=0, b=Source.VECTOR, multiply=Multiply.SCALE, shift=16, vector=Element.WORD, vector_buffer=512
)
"""Multiplies each result by noise. In a plain sum, two wrong signs would cancel."""


def arithmetic(x: Instruction, bench: Bench, dice: Dice) -> None:
    """Every pair of the special values in every lane, and then pairs of values near each awkward
    exponent. Each row is summed as integers, so that many results need little room."""
    stream, rng = StreamBuilder(bench.config, dice.data()), dice.data()
    if x.in_float:
        special = np.add.outer([0, 1 << 31], values.SPECIAL_FLOATS).ravel()
        others = [values.floats(rng, 24, exponent) for exponent in values.EXPONENTS]
    else:
        special = np.multiply.outer([1, -1], values.SPECIAL_INTEGERS).ravel()
        others = [values.integers(rng, 24) for _ in range(8)]
    lists = [np.roll(special, lane) for lane in range(bench.config.vector_lanes)]
    for number, words in enumerate(lists + others):
        _load(stream, words)
        program = (replace(x, shift=number and dice.between(0, 63)), _WEIGHING)
        command = Vector(instructions=2, bank=1, reduce=Reduce.SUM, program=program)
        stream.add(replace(command, rows=len(words), length=len(words)))
        stream.add(Store(memory=stream.scratch + 256 * number, bank=1, length=_WORD * len(words)))
    runs.run_stream(bench, dice, stream, _FAST)


def reductions(bench: Bench, dice: Dice) -> None:
    """Each special value in turn enters a short row in each lane, for each kind of reduction.
    Without one, the VECTOR has no result at all."""
    stream, lanes = StreamBuilder(bench.config, dice.data()), bench.config.vector_lanes
    words = dice.data().permutation(np.add.outer([0, 1 << 31], values.SPECIAL_FLOATS).ravel())
    _load(stream, words)
    sliding = Instruction(a=Source.VECTOR, vector=Element.WORD, vector_row_step=_WORD)
    cases = [(kind, length) for kind in Reduce for length in (1, 2, 3, lanes, lanes + 1)]
    for number, (kind, length) in enumerate(cases):
        stream.add(Vector(rows=len(words), length=length, bank=1, reduce=kind, program=(sliding,)))
        stream.add(Store(memory=stream.scratch + 256 * number, bank=1, length=_WORD * len(words)))
    runs.run_stream(bench, dice, stream, _FAST)


def _load(stream: StreamBuilder, words: Array) -> None:
    data = words.astype("<u4").ravel().view(np.uint8)
    stream.add(Load(memory=stream.place(data), length=len(data)))


_COUNTING = Instruction(a=Source.SCALAR, c=Source.FIRST, combine=Combine.ADD, scalar=Element.INT8)
_DIVIDING = replace(_COUNTING, b=Source.FIRST, multiply=Multiply.DIVIDE, look_up=LookUp.WORD)
_SLOW = Vector(bank=1, rows=DEADLOCK_CYCLES // 16, row_step=1, load_table=1, program=(_DIVIDING,))
"""It loads its table, and then takes longer than the deadlock limit."""
LONGEST = {name: name for name in ("planes", "rows", "length")}


def longest(loop: str, bench: Bench, dice: Dice) -> None:
    """A loop makes its most turns, alone for far longer than the deadlock limit."""
    stream = StreamBuilder(bench.config, dice.data())
    x = replace(_COUNTING, first=dice.between(1, 1000), scalar_row_step=1, scalar_plane_step=1)
    command = Vector(bank=1, reduce=Reduce.SUM, program=(x,))
    setattr(command, loop, largest(Vector, loop) - dice.small(9) + 1)
    stream.add(command)
    stream.finish()
    runs.run_stream(bench, dice, stream, _FAST)


def crowded(bench: Bench, dice: Dice) -> None:
    """A DRAIN at its full rate keeps the write port, or the multipliers, until the queues fill."""
    stream = StreamBuilder(bench.config, dice.data())
    compute, drain = blank_layer(stream, 800)
    columns = bench.config.columns
    product = replace(_COUNTING, b=Source.SECOND, multiply=Multiply.SCALE, second=3)
    for x, output in (
        (_COUNTING, Element.INT8),
        (_COUNTING, Element.NONE),
        (product, Element.INT8),
    ):
        program = (replace(x, scalar_row_step=1),)
        command = Vector(rows=50, output=output, bank=1, buffer=99, row_step=1, program=program)
        stream.add(compute, AWAITED)
        stream.add(replace(drain, channels=columns, tile_channels=columns))
        for _ in range(QUEUE_WORDS):
            stream.add(replace(command, reduce=Reduce.SUM * (not output), reduce_buffer=200))
    stream.finish()
    runs.run_stream(bench, dice, stream, _FAST)


def count_goes_on(bench: Bench, dice: Dice) -> None:
    """Unlike the other units' counts, that of VECTORs can be awaited beyond their wrap."""
    stream = StreamBuilder(bench.config, dice.data())
    stream.repeat([Vector(bank=1, output=Element.INT8, program=(_COUNTING,))], 1 << WAIT_BITS)
    stream.add(replace(_SLOW, output=Element.INT8))
    stream.finish()
    runs.run_stream(bench, dice, stream, _FAST)
    bench.bins["vector.counted_past_wrap"] += 1


def abort(bench: Bench, dice: Dice) -> None:
    """It stops within a table or a division, while the next programs are on their way."""
    stream = StreamBuilder(bench.config, dice.data())
    stream.add(replace(_SLOW, output=Element.WORD), AWAITED)
    for count in (5, MOST_INSTRUCTIONS, MOST_INSTRUCTIONS):
        stream.add(Vector(instructions=count, program=(_COUNTING,) * count, output=1, bank=1))
    runs.load(bench, dice, stream, memory=_FAST)
    runs.start(bench)
    while not bench.read("vector"):
        bench.wait(20)
    bench.wait(dice.between(1, 2 * TABLE_ENTRIES))
    expect("the state of VECTOR", bench.read("vector_state"), 0)
    bench.write("control", Control.ABORT)
    faults.expect_fault(bench, Fault.ABORTED)
    runs.check_no_stray_write(bench, stream)
    runs.run_stream(bench, dice, vector_stream(dice, bench.config))


def late_program(bench: Bench, dice: Dice) -> None:
    """While its instructions trickle in, a VECTOR says that it waits for them, unless it still
    waits for another unit. Once it runs, it waits for nothing."""
    stream, latency = StreamBuilder(bench.config, dice.data()), 400
    program = (_COUNTING,) * MOST_INSTRUCTIONS
    command = Vector(instructions=len(program), reduce=Reduce.SUM, program=program)
    for after_load, waits in ((0, Wait.COMMAND), (1, Wait.LOAD)):
        code = encode(Load(memory=stream.scratch)) + encode(replace(command, after_load=after_load))
        runs.load(bench, dice, stream, code, Memory(BUS_BYTES, latency))
        runs.start(bench)
        bench.wait(latency + latency // 2)
        expect("the state of a VECTOR without its program", bench.read("vector_state"), waits)
        while not bench.read("vector"):
            bench.wait(20)
        expect("the state of a running VECTOR", bench.read("vector_state"), 0)
        runtime.finish(bench)


def deadlock(bench: Bench, dice: Dice) -> None:
    """A wait that is never met is not given up on while a VECTOR runs."""
    stream = StreamBuilder(bench.config, dice.data())
    stream.add(replace(_SLOW, reduce=Reduce.MAXIMUM))
    stream.finish()
    faults.deadlock(bench, dice, stream, Load(after_vector=2), Wait.VECTOR)


_MEANINGFUL = {
    **dict.fromkeys("abc", (*range(VECTOR_REGISTERS), *Source)),
    "result": tuple(range(VECTOR_REGISTERS)),
    "look_up": tuple(LookUp),
    "combine": tuple(Combine),
    "finish": tuple(Finish),
    **dict.fromkeys(("vector", "scalar"), tuple(Element)),
}


def _meaningless_instruction(name: str, bench: Bench, dice: Dice) -> bytes:
    bits = next(field.bits for field in INSTRUCTION_FIELDS if field.name == name)
    value = dice.one_of(*(n for n in range(1 << bits) if n not in _MEANINGFUL[name]))
    program = [_COUNTING] * dice.small(MOST_INSTRUCTIONS)
    program[dice.between(0, len(program) - 1)] = replace(_COUNTING, **{name: value})
    return encode(Vector(instructions=len(program), program=tuple(program)))


def _meaningless_field(name: str, most: int, bench: Bench, dice: Dice) -> bytes:
    setattr(command := Vector(), name, dice.between(most + 1, largest(Vector, name)))
    return encode(command)


def _too_many(bench: Bench, dice: Dice) -> bytes:
    count = MOST_INSTRUCTIONS + dice.small(largest(Vector, "instructions") - MOST_INSTRUCTIONS)
    return encode(Vector(instructions=count, program=(_COUNTING,) * count))


def _prefix(unit: int) -> bytes:
    return (PREFIX | unit << OPCODE_BITS).to_bytes(BUS_BYTES, "little")


def _foreign_prefix(bench: Bench, dice: Dice) -> bytes:
    return _prefix(dice.one_of(*(n for n in range(16) if n != Unit.LOAD))) + encode(Load())


ILLEGAL: dict[str, faults.Illegal] = {
    **{name: partial(_meaningless_instruction, name) for name in _MEANINGFUL},
    "output": partial(_meaningless_field, "output", max(Element)),
    "reduce": partial(_meaningless_field, "reduce", max(Reduce)),
    "too many instructions": _too_many,
    "prefix of another unit": _foreign_prefix,
}
_WHOLE = encode(Vector(instructions=2, program=(_COUNTING,) * 2))
CUT_SHORT = {f"by {words} words": _WHOLE[: -BUS_BYTES * words] for words in (1, 3, 4)}
CUT_SHORT["after a prefix"] = _prefix(Unit.STORE)


def cut_short(end: bytes, bench: Bench, dice: Dice) -> None:
    stream = faults.short_stream(bench, dice)
    runs.load(bench, dice, stream, b"".join([*map(encode, stream.commands), end]))
    runs.start(bench)
    faults.expect_fault(bench, Fault.ILLEGAL_COMMAND)
    faults.recover(bench, dice, stream)
