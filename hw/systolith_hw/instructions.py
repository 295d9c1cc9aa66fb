"""The instructions of the vector unit, which follow a VECTOR command in the stream.

Each lane holds 32 bits, which an operation reads as an int32 or as an IEEE binary32. Float
operations round ties to even, keep subnormals, and give the quiet NaN 0x7FC00000.
"""

from dataclasses import dataclass
from enum import IntEnum

from systolith_hw.fields import lay_out, signed, unsigned

INSTRUCTION_WORDS = 2
MOST_INSTRUCTIONS = 32
VECTOR_REGISTERS = 6
TABLE_ENTRIES = 256
"""Of 32 bits each."""
STEP_BITS = 16


class Element(IntEnum):
    """A type in the buffer. Reading extends it to 32 bits, and writing drops the other bits."""

    NONE = 0
    INT8 = 1
    UINT8 = 2
    INT16 = 3
    BFLOAT16 = 4
    """The upper half of a lane."""
    WORD = 5
    """An int32 or a float32."""

    @property
    def size(self) -> int:
        return (0, 1, 1, 2, 2, 4)[self]


class Source(IntEnum):
    """An operand. The numbers below `VECTOR_REGISTERS` are registers."""

    VECTOR = 8
    SCALAR = 9
    FIRST = 10
    SECOND = 11


class Multiply(IntEnum):
    NONE = 0
    """`a`."""
    SCALE = 1
    """The low 32 bits of `(a + offset) * b / 2**shift`, rounded as a requantizer does."""
    FLOAT = 2
    """`a * b`."""
    DIVIDE = 3
    """`a / b` in float, which takes many cycles."""


class Combine(IntEnum):
    """Of the product `p` and of `c`. A comparison gives the integer 0 or 1."""

    NONE = 0
    ADD = 1
    SUBTRACT = 2
    """`p - c`."""
    SUBTRACT_FROM = 3
    """`c - p`."""
    MINIMUM = 4
    """In float, NaN wins and -0 is less than +0. The same holds for MAXIMUM."""
    MAXIMUM = 5
    LESS = 6
    """`p < c`."""
    EQUAL = 7
    AND = 8
    OR = 9
    XOR = 10
    TO_FLOAT = 11
    """The int32 `p` as a float. It has no `c`."""


class LookUp(IntEnum):
    """Replaces `c` with entry `(c + table_offset) % 256` of the table, or a signed byte of that."""

    NONE = 0
    WORD = 1
    BYTE_0 = 4
    BYTE_1 = 5
    BYTE_2 = 6
    BYTE_3 = 7


class Finish(IntEnum):
    NONE = 0
    ROUND = 1
    """From float to the nearest int32, saturating. NaN gives 0."""
    BFLOAT16 = 2
    """From float to the nearest bfloat16, in the upper half. The lower half is 0."""


class Reduce(IntEnum):
    """What a VECTOR makes of each row's results. None depends on their order."""

    NONE = 0
    SUM = 1
    """Of int32, wrapping."""
    MAXIMUM = 2
    FLOAT_MAXIMUM = 3
    """As `Combine.MAXIMUM` in float."""
    MAGNITUDE = 4
    """The largest value with its top bit cleared: for floats, the largest magnitude."""


@dataclass(kw_only=True, slots=True)
class Instruction:
    """`result = clamp(finish(combine(multiply(a, b), look_up(c))))`, for each element.

    Element n of a row of the vector operand is at `vector_buffer + plane * vector_plane_step +
    row * vector_row_step + n * (size + vector_skip * bank_width)`, so a `vector_skip` reads a
    column of a matrix. The scalar operand is one element for each row. Addresses wrap in the bank,
    and need no alignment. A register that the program has not written is undefined.
    """

    a: int = unsigned(4, "0-5 a register, 8 the vector, 9 the scalar, 10 `first`, 11 `second`")
    b: int = unsigned(4, "the same")
    c: int = unsigned(4, "the same")
    result: int = unsigned(3, "the register that is written")
    multiply: int = unsigned(2, "0 a, 1 integer scaling, 2 float product, 3 float quotient")
    offset: int = signed(9, "added to a before an integer scaling")
    shift: int = unsigned(6, "its right shift")
    double_round: int = unsigned(1, "its rounding; only for a b that is not negative")
    look_up: int = unsigned(3, "0 c, 1 its table entry, 4-7 a byte of that entry")
    table_offset: int = unsigned(8, "added to c before the lookup")
    combine: int = unsigned(4, "what is made of the product and c; see `Combine`")
    in_float: int = unsigned(1, "combinations 1 to 7 are of floats")
    finish: int = unsigned(2, "0 nothing, 1 round to int32, 2 round to bfloat16")
    clamp: int = unsigned(1, "clamp the result as an int32")
    minimum: int = signed(9, "the clamp's lower bound")
    maximum: int = signed(9, "the clamp's upper bound, which is not below the lower")
    first: int = unsigned(32, "a constant")
    second: int = unsigned(32, "another")
    bank: int = unsigned(1, "bank of the vector and of the scalar")
    vector: int = unsigned(3, "0 no vector, 1 int8, 2 uint8, 3 int16, 4 bfloat16, 5 32 bits")
    vector_buffer: int = unsigned(18, "its address")
    vector_row_step: int = unsigned(STEP_BITS, "bytes from one row to the next")
    vector_plane_step: int = unsigned(STEP_BITS, "bytes from one plane to the next")
    vector_skip: int = unsigned(12, "the bank's words between one element and the next")
    scalar: int = unsigned(3, "0 no scalar, or its type")
    scalar_buffer: int = unsigned(18, "its address")
    scalar_row_step: int = unsigned(STEP_BITS, "bytes from one row's to the next")
    scalar_plane_step: int = unsigned(STEP_BITS, "bytes from one plane's to the next")


INSTRUCTION_FIELDS = lay_out(Instruction)
