import pytest

from systolith.driver.disassembler import decode, listing
from systolith_hw import isa
from systolith_hw.instructions import INSTRUCTION_FIELDS, Instruction
from systolith_hw.logic import layout_of

kinds = pytest.mark.parametrize("kind", isa.COMMANDS.values())


def bounds(kind, field):
    most = isa.largest(kind, field.name)
    return (-most - 1 if field.signed else 0), most


def test_a_command_worked_out_bit_by_bit():
    command = isa.Weights(after_load=1, after_store=0x3FFF, memory=0x12345670, length=0xABCDE0)
    assert isa.encode(command)[::-1].hex() == "000abcde012345670fffc00000000015"


@kinds
def test_the_rtl_and_the_disassembler_read_each_field_as_it_was_encoded(kind):
    layout, fields = layout_of(kind), isa.fields_of(kind)
    for field in fields:
        for value in bounds(kind, field):
            command = kind(**{field.name: value})
            if kind is isa.Vector:
                command.program = (Instruction(),) * command.instructions
            data = isa.encode(command)
            assert len(data) == 16 * isa.words_of(command)
            assert list(decode(data)) == [(0, command)]
            seen = layout.from_bits(
                int.from_bytes(data[: 16 * isa.form_of(command).words], "little")
            )
            held = [f.name for f in isa.form_of(command).fields]
            assert [seen[name] for name in held] == [getattr(command, name) for name in held]


@kinds
def test_a_value_that_does_not_fit_is_refused(kind):
    for field in isa.fields_of(kind):
        least, most = bounds(kind, field)
        for value in (least - 1, most + 1):
            with pytest.raises(ValueError, match=f"{kind.__name__}.{field.name} .* {value}$"):
                isa.encode(kind(**{field.name: value}))


def test_a_drain_is_short_unless_it_has_an_operand():
    raw, add = isa.Drain(mode=isa.Output.RAW), isa.Drain(mode=isa.Output.ADD)
    drains = (isa.Drain(), raw, isa.Drain(small_records=1), add, isa.Drain(total_shift=1))
    forms = [(code[0] % 16, len(code)) for code in map(isa.encode, drains)]
    assert forms == [(11, 32), (11, 32), (11, 32), (3, 64), (3, 64)]


def test_small_records_are_refused_in_the_long_form():
    with pytest.raises(ValueError, match="small_records"):
        isa.encode(isa.Drain(mode=isa.Output.ADD, small_records=1))


def test_blank_memory_is_no_command():
    for byte in (0x00, 0xFF):
        with pytest.raises(ValueError, match="unknown opcode"):
            list(decode(bytes([byte]) * 16))


def test_a_prefix_and_a_program_are_read_back():
    ones = {f.name: -1 if f.signed else (1 << f.bits) - 1 for f in INSTRUCTION_FIELDS}
    program = tuple(Instruction(**{name: value}) for name, value in ones.items())
    vector = isa.Vector(after_vector=2**28 - 1, instructions=len(program), program=program)
    data = isa.encode(vector) + isa.encode(isa.Load(after_vector=1))
    assert list(decode(data)) == [
        (0, vector),
        (16 * isa.words_of(vector), isa.Load(after_vector=1)),
    ]
    assert len(listing(vector)) == 1 + len(program)
    for broken, message in (
        (data[:16], "no command follows"),
        (data[:64], "cut short"),
        (data[:16] + isa.encode(isa.Load()), "not for a LOAD"),
    ):
        with pytest.raises(ValueError, match=message):
            list(decode(broken))


def test_a_program_is_listed_as_assembly():
    fields = {"a": 8, "b": 10, "c": 9, "result": 2, "multiply": 2, "combine": 1, "in_float": 1}
    first = Instruction(**fields, finish=1, first=0x3F000000, vector=5, vector_skip=2, scalar=4)
    second = Instruction(a=2, b=11, multiply=1, offset=-3, shift=4, second=7, clamp=1, maximum=9)
    vector = isa.Vector(after_vector=3, instructions=2, program=(first, second))
    assert [line.strip() for line in listing(vector)] == [
        "VECTOR  after_vector=3 instructions=2",
        "r2 = round(vector *f 0.5 +f scalar); vector word at 0:0 skip=2; scalar bfloat16 at 0:0",
        "r0 = clamp(scale(r2 - 3, 7, 4), 0, 9)",
    ]
