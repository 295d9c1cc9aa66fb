"""The interpreter's vector unit, against values that were worked out by hand."""

import numpy as np
import pytest

from systolith.check.interpreter import Interpreter
from systolith.check.lanes import UndefinedError
from systolith_hw.config import Config
from systolith_hw.instructions import (
    Combine,
    Element,
    Finish,
    Instruction,
    LookUp,
    Multiply,
    Reduce,
    Source,
)
from systolith_hw.isa import Compute, Vector

NAN, INFINITY, ONE, SIGN = 0x7FC00000, 0x7F800000, 0x3F800000, 0x80000000


def run(data, *program, **fields):
    """`data` is at the start of bank 0. Gives bank 1, and the accesses."""
    interpreter = Interpreter(Config(), np.zeros(0, np.uint8))
    interpreter.spaces[0][: data.nbytes] = data.ravel().view(np.uint8)
    command = Vector(instructions=len(program), program=program, **{"bank": 1} | fields)
    accesses = interpreter.execute(command)
    return interpreter.spaces[command.bank], accesses


def words(*values):
    return np.array([value % 2**32 for value in values], np.uint32)


@pytest.mark.parametrize(
    ("fields", "a", "other", "result"),
    [
        ({}, 0xFF800001, 0, 0xFF800001),
        ({"multiply": Multiply.SCALE, "offset": -1, "shift": 1}, 4, -1, -1),
        ({"multiply": Multiply.SCALE, "offset": 1}, 2**31 - 1, 3, SIGN),
        ({"multiply": Multiply.SCALE, "shift": 32, "double_round": 1}, -2, 2**30, -1),
        ({"multiply": Multiply.SCALE, "shift": 32}, -2, 2**30, 0),
        ({"multiply": Multiply.FLOAT}, 3, 0x3F000000, 2),
        ({"multiply": Multiply.FLOAT}, INFINITY, 0, NAN),
        ({"multiply": Multiply.DIVIDE}, ONE, 0x40400000, 0x3EAAAAAB),
        ({"multiply": Multiply.DIVIDE}, ONE, SIGN, SIGN | INFINITY),
        ({"combine": Combine.ADD}, 2**31 - 1, 1, SIGN),
        ({"combine": Combine.ADD, "in_float": 1}, 0xFF800001, ONE, NAN),
        ({"combine": Combine.SUBTRACT_FROM, "in_float": 1}, ONE, 0, SIGN | ONE),
        ({"combine": Combine.MINIMUM, "in_float": 1}, 0, SIGN, SIGN),
        ({"combine": Combine.MAXIMUM, "in_float": 1}, SIGN | ONE, SIGN | 1, SIGN | 1),
        ({"combine": Combine.MAXIMUM, "in_float": 1}, INFINITY, -1, NAN),
        ({"combine": Combine.LESS, "in_float": 1}, SIGN, 0, 0),
        ({"combine": Combine.LESS}, SIGN, 0, 1),
        ({"combine": Combine.EQUAL, "in_float": 1}, NAN, NAN, 0),
        ({"combine": Combine.XOR, "in_float": 1}, NAN, -1, ~NAN),
        ({"combine": Combine.TO_FLOAT}, 2**24 + 3, 0, 0x4B800002),
        ({"finish": Finish.ROUND}, 0x40200000, 0, 2),
        ({"finish": Finish.ROUND}, 0x4F000000, 0, 2**31 - 1),
        ({"finish": Finish.ROUND}, SIGN | INFINITY, 0, SIGN),
        ({"finish": Finish.ROUND, "clamp": 1, "minimum": 3, "maximum": 9}, NAN, 0, 3),
        ({"finish": Finish.BFLOAT16}, 0xBF818000, 0, 0xBF820000),
        ({"finish": Finish.BFLOAT16}, 0x7F7FFFFF, 0, INFINITY),
        ({"finish": Finish.BFLOAT16}, 0x7F800001, 0, NAN),
    ],
)
def test_an_operation(fields, a, other, result):
    sources = {"a": Source.VECTOR, "b": Source.FIRST, "c": Source.FIRST, "first": other % 2**32}
    bank, _ = run(words(a), Instruction(**sources, **fields, vector=Element.WORD), output=5)
    assert bank.view(np.uint32)[0] == result % 2**32


@pytest.mark.parametrize(
    ("reduce", "row", "result"),
    [
        (Reduce.SUM, (2**31 - 1, 2), SIGN + 1),
        (Reduce.MAXIMUM, (-5, -3), -3),
        (Reduce.FLOAT_MAXIMUM, (0, SIGN), 0),
        (Reduce.FLOAT_MAXIMUM, (-1, ONE), NAN),
        (Reduce.MAGNITUDE, (SIGN | ONE, 5), ONE),
    ],
)
def test_a_reduction(reduce, row, result):
    copy = Instruction(a=Source.VECTOR, vector=Element.WORD)
    bank, _ = run(words(*row), copy, length=2, reduce=reduce)
    assert bank.view(np.uint32)[0] == result % 2**32


def test_a_transpose_that_adds_a_scalar_stores_before_it_reduces():
    matrix = np.arange(-16, 35, dtype=np.int8).reshape(3, 17)
    column = {"vector": Element.INT8, "vector_row_step": 1, "vector_skip": 1}
    scalar = {"scalar": Element.UINT8, "scalar_row_step": 17}
    add = Instruction(a=Source.VECTOR, c=Source.SCALAR, combine=Combine.ADD, **column, **scalar)
    output = {"output": Element.INT16, "row_step": 6, "reduce": Reduce.SUM, "reduce_buffer": 12}
    bank, accesses = run(matrix, add, rows=2, length=3, **output)
    assert bank[:12].view(np.int16).tolist() == [224, 241, 258, -14, 3, 20]
    assert bank[12:20].view(np.int32).tolist() == [723, 9]
    assert [(a.reduction, len(a.addresses)) for a in accesses if a.writes] == [(0, 12), (1, 8)]


def test_a_byte_of_the_table():
    fields = {"look_up": LookUp.BYTE_1, "table_offset": 3, "combine": Combine.ADD}
    look_up = Instruction(a=Source.SECOND, c=Source.FIRST, first=254, **fields)
    bank, _ = run(words(0, 0xFE00), look_up, bank=0, load_table=1, output=5)
    assert bank.view(np.int32)[0] == -2


def test_what_is_undefined_is_refused():
    copy = Instruction(a=Source.VECTOR, vector=Element.INT8)
    run(words(0), copy, bank=0, length=4, output=1)
    with pytest.raises(UndefinedError, match="another element"):
        run(words(0), copy, bank=0, length=4, output=1, buffer=1)
    with pytest.raises(UndefinedError, match=r"a register .* instruction 1"):
        run(words(0), copy, Instruction(a=1))
    with pytest.raises(UndefinedError, match="table"):
        run(words(0), copy, Instruction(look_up=LookUp.WORD, combine=Combine.ADD))


def test_an_idle_compute_does_nothing():
    interpreter = Interpreter(Config(), np.zeros(0, np.uint8))
    assert not interpreter.execute(Compute(idle=1))
    assert not interpreter.results.size
