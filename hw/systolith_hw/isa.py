"""The commands, defined once for the RTL, the driver, the disassembler and the docs.

A command is a whole number of little-endian words. Its first field is in the lowest bits, after
the opcode. That is the number of the unit that executes it, plus `SHORT` for a shorter form.
"""

from collections.abc import Container, Mapping
from dataclasses import dataclass, fields
from enum import IntEnum
from operator import attrgetter
from typing import ClassVar, NamedTuple

from systolith_hw.config import BUS_BYTES, TABLE_BYTES, Config
from systolith_hw.fields import Field as Field
from systolith_hw.fields import count, lay_out, pack, signed, unsigned
from systolith_hw.instructions import INSTRUCTION_FIELDS, INSTRUCTION_WORDS, STEP_BITS, Instruction

OPCODE_BITS = 4
SHORT = 8
WAIT_BITS = 14
VECTOR_WAIT_BITS = 28
PREFIX = 7
"""The opcode of a word that comes before a command, and holds its `after_vector`."""
PREFIX_FIELDS = (
    Field("unit", OPCODE_BITS, 4, False, True, "the unit of the command that follows"),
    Field("after_vector", 8, VECTOR_WAIT_BITS, False, False, "start once so many VECTORs are done"),
)
COORDINATE_BITS = 20
POSITION_BITS = 24
ADD_LEFT_SHIFT = 20
WEIGHTED_LEFT_SHIFT = 5
SMALL_BIAS_BITS = 26
"""Of a bias in a small record. The rest of its word holds the shift."""


class Unit(IntEnum):
    """Each executes its own commands in order. Zero is no unit, so blank memory is illegal."""

    LOAD = 1
    COMPUTE = 2
    DRAIN = 3
    STORE = 4
    WEIGHTS = 5
    VECTOR = 6


AWAITED = (Unit.LOAD, Unit.COMPUTE, Unit.DRAIN, Unit.STORE, Unit.VECTOR)
"""The units that a command can wait for. Weights are awaited by position instead."""


class Output(IntEnum):
    QUANTIZE = 0
    RAW = 1
    ADD = 2
    RESCALE = 3


class Route(IntEnum):
    """A DRAIN's way through the requantizers: its mode, plus 4 if `blocks` or `weighted` apply."""

    QUANTIZE = 0
    RAW = 1
    ADD = 2
    RESCALE = 3
    BLOCKS = 5
    WEIGHTED = 6


class Table(IntEnum):
    NONE = 0
    BEFORE_ADD = 1
    LAST = 2
    OWN = 3
    """Last too, but each lane loads a table of its own."""


@dataclass(kw_only=True, slots=True)
class Command:
    unit: ClassVar[Unit]

    after_load: int = unsigned(WAIT_BITS, "start once this many LOADs are done, modulo 2^14")
    after_compute: int = unsigned(WAIT_BITS, "the same for COMPUTE")
    after_drain: int = unsigned(WAIT_BITS, "the same for DRAIN")
    after_store: int = unsigned(WAIT_BITS, "the same for STORE")
    after_vector: int = 0
    """The same for VECTOR, but it does not wrap. Unless it is 0, it takes a `PREFIX` word."""


@dataclass(kw_only=True, slots=True)
class Weights(Command):
    """Appends bytes from memory to the weight stream, which wraps round the weight buffer."""

    unit = Unit.WEIGHTS

    memory: int = unsigned(32, "address in memory, a multiple of 16")
    length: int = count(POSITION_BITS, "bytes, a multiple of 16")


@dataclass(kw_only=True, slots=True)
class Transfer(Command):
    memory: int = unsigned(32, "address in memory")
    bank: int = unsigned(1, "bank of the activation buffer")
    buffer: int = unsigned(18, "address in the bank")
    length: int = count(19, "bytes in a run")
    runs: int = count(14, "runs in a plane")
    planes: int = count(14, "planes")
    memory_run_step: int = unsigned(29, "bytes from one run to the next in memory")
    memory_plane_step: int = unsigned(29, "bytes from one plane to the next in memory")
    buffer_run_step: int = unsigned(18, "bytes from one run to the next in the bank")
    buffer_plane_step: int = unsigned(18, "bytes from one plane to the next in the bank")


@dataclass(kw_only=True, slots=True)
class Load(Transfer):
    """Copies planes of runs of bytes from memory to the activation buffer, at any alignment."""

    unit = Unit.LOAD


@dataclass(kw_only=True, slots=True)
class Store(Transfer):
    """Copies planes of runs of bytes from the activation buffer to memory, at any alignment."""

    unit = Unit.STORE


@dataclass(kw_only=True, slots=True)
class Compute(Command):
    """Streams a block of windows through the array once for each weight tile.

    The loops are, from the outside: column tiles, kernel rows, kernel columns, the bytes of a
    run, the block's lines, and the pixels of a line. `x` and `y` are in bytes: the input at
    (x, y) is at `buffer + y + x`, and is padding unless both are within their limits.
    """

    unit = Unit.COMPUTE

    bank: int = unsigned(1, "bank of the input")
    buffer: int = unsigned(18, "address of the input at x = y = 0")
    x: int = signed(COORDINATE_BITS, "x of the first window")
    y: int = signed(COORDINATE_BITS, "y of the first window")
    x_limit: int = unsigned(19, "x from which the input is padding")
    y_limit: int = unsigned(19, "y from which the input is padding")
    x_step: int = unsigned(19, "from one pixel of the block to the next")
    y_step: int = unsigned(19, "from one line of the block to the next")
    x_tap_step: int = unsigned(19, "from one kernel column, or depthwise tile, to the next")
    y_tap_step: int = unsigned(19, "from one kernel row, or depthwise tile, to the next")
    tile_step: int = unsigned(19, "x from one column tile's input to the next one's")
    run: int = count(19, "consecutive input bytes at each kernel position")
    kernel_width: int = count(10, "kernel columns")
    kernel_height: int = count(10, "kernel rows")
    width: int = count(12, "pixels in a line of the block")
    height: int = count(12, "lines in the block")
    keep_x: int = count(4, "keep the sum of every nth pixel (depthwise stride)")
    keep_y: int = count(4, "keep the sums of every nth line (depthwise stride)")
    column_tiles: int = count(12, "column tiles")
    weights: int = unsigned(POSITION_BITS, "position of the first tile in the weight stream")
    padding: int = signed(8, "the value of padding")
    int8: int = unsigned(1, "a weight is a byte on two columns, not a nibble on one")
    depthwise: int = unsigned(1, "a channel for each pair of columns, the taps down the rows")
    pack: int = unsigned(1, "a tile goes on into the next kernel rows")
    maximum: int = unsigned(1, "keep the largest of the tiles' sums, as int8, not their total")
    resume: int = unsigned(1, "go on from the sums that the last COMPUTE left")
    suspend: int = unsigned(1, "leave the sums in the accumulators")
    mark: int = unsigned(1, "a layer ends here: write the counters to memory")
    two_lines: int = unsigned(1, "depthwise: read two lines in one cycle where that saves time")
    idle: int = unsigned(1, "do no work: only wait, and mark once the COMPUTE before is done")
    zero_points: int = unsigned(1, "int8: the weights' zero points come before the first tile")
    blocks: int = unsigned(1, "neither packed nor depthwise: each run has a sum of its own")


@dataclass(kw_only=True, slots=True)
class Drain(Command):
    """Takes finished sums through the requantizers into the activation buffer.

    The loops are, from the outside: column tiles, blocks, lines, pixels, and groups of channels.
    """

    unit = Unit.DRAIN

    mode: int = unsigned(2, "0 int8, 1 raw int32, 2 int8 plus the operand, 3 int32 operand to int8")
    bank: int = unsigned(1, "bank of the output")
    buffer: int = unsigned(18, "address of the output")
    pixel_step: int = unsigned(18, "bytes from one output pixel to the next")
    line_step: int = unsigned(18, "bytes from one output line to the next")
    width: int = count(12, "pixels in a line")
    height: int = count(12, "lines")
    channels: int = count(18, "channels of all column tiles together")
    tile_channels: int = count(7, "channels of each column tile but the last")
    parameters: int = unsigned(POSITION_BITS, "position of the records in the weight stream")
    load_table: int = unsigned(1, "a new lookup table comes before the records")
    table: int = unsigned(
        2, "apply the table: 0 never, 1 before the addition, 2 last, 3 each lane its own"
    )
    double_round: int = unsigned(1, "round twice, as TFLite does")
    zero_point: int = signed(9, "added after scaling")
    minimum: int = signed(8, "the clamp's lower bound")
    maximum: int = signed(8, "the clamp's upper bound")
    operand_bank: int = unsigned(1, "bank of the operand")
    operand_buffer: int = unsigned(18, "address of the operand")
    operand_pixel_step: int = unsigned(18, "bytes from one operand pixel to the next")
    operand_line_step: int = unsigned(18, "bytes from one operand line to the next")
    left_offset: int = signed(9, "added to the requantized sum before it is scaled")
    left_multiplier: int = unsigned(31, "its multiplier, after a left shift by 20")
    left_shift: int = unsigned(6, "its right shift")
    left_double_round: int = unsigned(1, "its rounding")
    right_offset: int = signed(9, "added to the operand before it is scaled")
    right_multiplier: int = unsigned(31, "its multiplier, after a left shift by 20")
    right_shift: int = unsigned(6, "its right shift")
    right_double_round: int = unsigned(1, "its rounding")
    subtract: int = unsigned(1, "subtract the operand")
    total_multiplier: int = unsigned(31, "multiplier of the addition's result")
    total_shift: int = unsigned(6, "its right shift")
    total_double_round: int = unsigned(1, "its rounding")
    total_zero_point: int = signed(9, "its zero point")
    total_minimum: int = signed(8, "its lower bound")
    total_maximum: int = signed(8, "its upper bound")
    weighted: int = unsigned(1, "mode 2: the weights and the bias below scale the addends")
    left_weight: int = signed(16, "multiplies the requantized sum plus 128")
    right_weight: int = signed(16, "multiplies the operand plus 128")
    total_bias: int = signed(32, "added to 32 times those two products")
    blocks: int = unsigned(10, "mode 1: add up so many scaled sums, each shifted by `total_shift`")
    factors: int = unsigned(1, "blocks: the operand has a uint8 factor for each block")
    resume: int = unsigned(1, "blocks: go on from the totals that the last DRAIN left")
    suspend: int = unsigned(1, "blocks: leave the totals, and write nothing")
    small_records: int = unsigned(1, "only in the short form: the records have 8 bytes a channel")

    @property
    def route(self) -> Route:
        if self.mode == Output.RAW and self.blocks:
            return Route.BLOCKS
        return Route.WEIGHTED if self.mode == Output.ADD and self.weighted else Route(self.mode)


@dataclass(kw_only=True, slots=True)
class Vector(Command):
    """Runs a short program on each element of planes of rows in the activation buffer.

    The last instruction's results are stored, or reduced to 32 bits for each row, or both. What is
    written may overlap what is read only where an element replaces the operand that it was made
    from. A VECTOR starts when the one before it is done.
    """

    unit = Unit.VECTOR

    instructions: int = count(6, "instructions that follow this command, at most 32")
    planes: int = count(14, "planes")
    rows: int = count(14, "rows in a plane")
    length: int = count(18, "elements in a row")
    output: int = unsigned(3, "0 store nothing, 1 or 2 a byte, 3 int16, 4 bfloat16, 5 32 bits")
    bank: int = unsigned(1, "bank of the output, of the reductions and of the table")
    buffer: int = unsigned(18, "address of the output")
    row_step: int = unsigned(STEP_BITS, "bytes from one output row to the next")
    plane_step: int = unsigned(STEP_BITS, "bytes from one output plane to the next")
    reduce: int = unsigned(3, "0 nothing, 1 sum, 2 maximum, 3 float maximum, 4 magnitude")
    reduce_buffer: int = unsigned(18, "address of the reductions, which lie one after the other")
    load_table: int = unsigned(1, "first read a new table")
    table_buffer: int = unsigned(18, "its address")
    lane_tables: int = unsigned(1, "its entries are a byte for each lane, which gets only its own")
    program: tuple[Instruction, ...] = (Instruction(),)


COMMANDS: dict[Unit, type[Command]] = {
    kind.unit: kind for kind in (Load, Compute, Drain, Store, Weights, Vector)
}


class Form(NamedTuple):
    """One way to encode a kind of command. The fields that it leaves out are 0."""

    opcode: int
    kind: type[Command]
    fields: tuple[Field, ...]
    words: int


def _form(opcode: int, kind: type[Command], without: Container[str]) -> Form:
    members = lay_out(kind, OPCODE_BITS, without)
    bits = members[-1].offset + members[-1].bits
    return Form(opcode, kind, members, -(-bits // (8 * BUS_BYTES)))


_DRAIN_FIELDS = [member.name for member in fields(Drain)]
_OPERAND_FIELDS = _DRAIN_FIELDS[_DRAIN_FIELDS.index("operand_bank") : -1]
"""Those that only the long form has."""
_operand_values = attrgetter(*_OPERAND_FIELDS)

FORMS = {
    form.opcode: form
    for form in (
        *(_form(int(unit), COMMANDS[unit], ["small_records"]) for unit in Unit),
        _form(SHORT + Unit.DRAIN, Drain, _OPERAND_FIELDS),
    )
}
"""By opcode."""


def _all_fields(kind: type[Command]) -> dict[str, Field]:
    forms = [form.fields for form in FORMS.values() if form.kind is kind] or [
        lay_out(kind, OPCODE_BITS)
    ]
    return {member.name: member for members in forms for member in members}


_KINDS: list[type[Command]] = [Command, Transfer, *COMMANDS.values()]
_FIELDS = {kind: _all_fields(kind) for kind in _KINDS}


def fields_of(kind: type[Command]) -> tuple[Field, ...]:
    """The fields of all its forms together."""
    return tuple(_FIELDS[kind].values())


def largest(kind: type[Command], name: str) -> int:
    """The largest value that a field holds."""
    member = _FIELDS[kind][name]
    return (1 << (member.bits - member.signed)) - 1


def form_of(command: Command) -> Form:
    """The shortest form that holds the command."""
    if isinstance(command, Drain):
        short = command.mode in (Output.QUANTIZE, Output.RAW) and not any(_operand_values(command))
        if short:
            return FORMS[SHORT + Unit.DRAIN]
        if command.small_records:
            raise ValueError("a Drain with an operand cannot have small_records")
    return FORMS[command.unit]


def words_of(command: Command | type[Command]) -> int:
    """The words of a command as it is encoded, or of the longest form of a kind of command."""
    if not isinstance(command, Command):
        return FORMS[command.unit].words
    body = INSTRUCTION_WORDS * len(command.program) if isinstance(command, Vector) else 0
    return bool(command.after_vector) + form_of(command).words + body


def table_bytes(command: Drain, config: Config) -> int:
    """What the lookup tables that a DRAIN loads take of the weight stream."""
    own = command.table == Table.OWN
    return command.load_table * (
        config.own_table_bytes(command.tile_channels) if own else TABLE_BYTES
    )


def awaited(command: Command, issued: Mapping[Unit, int]) -> list[int]:
    """The commands of each of the `AWAITED` units that must be done before this one starts.

    `issued` counts the commands before it in the stream, and tells how often a count has wrapped.
    """
    half = 1 << WAIT_BITS - 1
    waits = (command.after_load, command.after_compute, command.after_drain, command.after_store)
    counts = [
        issued[unit] + (wait - issued[unit] + half) % (2 * half) - half
        for unit, wait in zip(AWAITED, waits, strict=False)
    ]
    return [*counts, command.after_vector]


def encode(command: Command) -> bytes:
    opcode, _, members, words = form_of(command)
    parts = [(opcode | pack(command, members), words)]
    if command.after_vector:
        parts.insert(0, (PREFIX | pack(command, PREFIX_FIELDS), 1))
    if isinstance(command, Vector):
        if command.instructions != len(command.program):
            raise ValueError(f"a Vector's program has not {command.instructions} instructions")
        parts += [(pack(x, INSTRUCTION_FIELDS), INSTRUCTION_WORDS) for x in command.program]
    return b"".join(bits.to_bytes(words * BUS_BYTES, "little") for bits, words in parts)
