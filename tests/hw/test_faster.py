"""The form of the Verilog that is compiled for Verilator does what the design does."""

import operator
import random
import re

import pytest
from amaranth import Array, Cat, Const, Module, Mux, Shape, Signal
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from systolith import cosim
from systolith.cosim.faster import UnsupportedError, rewrite
from systolith.cosim.faster.syntax import parse
from systolith.regress import mutants
from systolith.regress.configs import NAMED, SMALL
from systolith.regress.netlist import netlist
from systolith_hw.config import Config
from systolith_hw.logic import Component, staged
from systolith_hw.verilog import rewrites, write_verilog
from systolith_hw.verilog.hierarchy import Hierarchy, ports_of
from tests.hw.icarus import icarus

FOUR_LANES = Config(
    rows=7, columns=8, activation_bytes=32768, weight_bytes=8192, accumulator_bytes=2048
)
UNITS = (
    *("activation_buffer", "array", "compute_unit", "controller", "counters", "drain_unit"),
    *("output_path", "reader", "sequencer", "transfer_unit", "vector_unit", "writer"),
)


def around(verilog, unit):
    """The text with a module `top`, which is `unit` with registers at its outputs, and a bench.

    The bench's inputs are random. By turns all change, a few, and none, so that parts fall asleep.
    """
    module = parse(verilog)[unit]
    widths = {name: module.signals[name].width for name in (*module.inputs, *module.outputs)}
    inputs = [name for name in module.inputs if name != "clk"]
    top = f"module top({', '.join(widths)});\n"
    top += "".join(f"  input [{widths[name] - 1}:0] {name};\n" for name in module.inputs)
    for name in module.outputs:
        bits = f"[{widths[name] - 1}:0]"
        top += f"  output {bits} {name};\n  reg {bits} {name} = 0;\n  wire {bits} early_{name};\n"
        top += f"  always @(posedge clk)\n    {name} <= early_{name};\n"
    wires = [f"    .{x}({'early_' * (x in module.outputs)}{x})" for x in widths]
    top += f"  {unit} unit (\n" + ",\n".join(wires) + "\n  );\nendmodule\n"

    def draw(name):
        if name == "rst":
            return "rst = cycle % 150 == 100;"
        words = ", ".join(["$random"] * -(-widths[name] // 32))
        sparse = f"{{{words}}} & (cycle[0] ? {{{words}}} : ~0)"
        return f"if ({{$random}} % 8 < rate) {name} = {sparse};"

    bench = f"""
        module bench;
            {"".join(f"reg [{widths[name] - 1}:0] {name} = 0;" for name in module.inputs)}
            {"".join(f"wire [{widths[name] - 1}:0] {name};" for name in module.outputs)}
            top top ({", ".join(f".{name}({name})" for name in widths)});
            integer cycle, rate;
            initial for (cycle = 0; cycle < 360; cycle = cycle + 1) begin
                rate = cycle % 120 < 40 ? 8 : cycle % 120 < 70 ? 0 : 1;
                {"".join(map(draw, inputs))}
                #1 $display("%h", {{{", ".join(module.outputs)}}});
                clk = 1;
                #1 clk = 0;
            end
        endmodule
    """
    return verilog + top, bench


def run(folder, verilog, bench, language="-g2005"):
    return icarus(folder, verilog + bench, language).splitlines()


def check(folder, verilog, unit):
    """Returns the outputs of each cycle."""
    plain, bench = around(verilog, unit)
    expected = run(folder, plain, bench)
    assert len(set(expected)) > 20 and not re.search("[xz]", "".join(expected), re.IGNORECASE)
    assert run(folder, rewrite(plain, "top"), bench, "-g2012") == expected
    return expected


@pytest.fixture(scope="module")
def design():
    return cosim.generate_verilog(FOUR_LANES)


@pytest.mark.parametrize("unit", UNITS)
def test_each_unit_gives_the_same_in_every_cycle(design, unit, tmp_path):
    check(tmp_path, design, f"systolith_{unit}")


class Medley(Component):
    """Random operations on registers of random shapes, around a memory."""

    def __init__(self, seed):
        self._choose = choose = random.Random(seed)
        widths = (1, 1, 2, 3, 5, 8, 17, 31, 32, 33, 63, 64, 65, 100, 130)
        self._shapes = [Shape(choose.choice(widths), choose.random() < 0.5) for _ in range(160)]
        inputs = {f"in_{n}": In(shape) for n, shape in enumerate(self._shapes[:12])}
        super().__init__(**inputs, result=Out(sum(shape.width for shape in self._shapes)))

    def elaborate(self, platform):
        m, choose = Module(), self._choose
        registers = [
            Signal(x, name=f"r{n}", init=n % 2 * -x.signed) for n, x in enumerate(self._shapes)
        ]
        values = [*registers, *[getattr(self, f"in_{n}") for n in range(12)] * 10]

        def part(most=200):
            value = choose.choice(values)
            low = choose.randrange(len(value)) * (choose.random() < 0.3)
            value = value[low : low + most]
            return value.as_signed() if choose.random() < 0.5 else value

        def amount(bits):
            return part(bits).as_unsigned()

        def pick(*names):
            return getattr(operator, choose.choice(names))

        m.submodules.ram = ram = Memory(shape=70, depth=4, init=[])
        read, write = ram.read_port(domain="comb"), ram.write_port()
        m.d.comb += [x.eq(part()) for x in (read.addr, write.addr, write.en)]
        m.d.comb += write.data.eq(read.data ^ part())
        kinds = (
            lambda: pick("and_", "or_", "xor", "eq", "ne")(part(), part()),
            lambda: pick("add", "sub", "lt", "le", "gt", "ge")(part(62), part(62)),
            lambda: part(31) * choose.choice([part(31), Const(8), Const(5)]),
            lambda: pick("lshift", "rshift")(part(), amount(choose.choice([2, 5, 7]))),
            lambda: choose.choice([~part(), -part(62), part().any(), part().all(), read.data]),
            lambda: Mux(part(2), part(), part()),
            lambda: Cat(part(), part(1).replicate(7), part()),
            lambda: Array(part() for _ in range(choose.choice([3, 4])))[amount(2)],
            lambda: part().as_unsigned().word_select(amount(3), 9),
        )
        for register in registers:
            with m.If(amount(2) if choose.random() < 0.4 else 1):
                m.d.sync += register.eq(choose.choice(kinds)())
            if choose.random() < 0.3:
                with m.Elif(choose.choice(values[:20])[0]):
                    m.d.sync += register[len(register) // 2 :].eq(choose.choice(kinds)())
        m.d.comb += self.result.eq(Cat(registers))
        return m


class Chain(Component):
    """Enough instances to become a loop, in a chain. All also take a value from the first."""

    def __init__(self):
        super().__init__(value=In(40), step=In(3), result=Out(40))

    def elaborate(self, platform):
        m, value = Module(), self.value
        links = [Link() for _ in range(11)]
        for index, link in enumerate(links):
            m.submodules[f"link_{index}"] = link
            m.d.comb += link.value.eq(value if index != 6 else ~value)
            m.d.comb += link.step.eq(self.step ^ links[0].result)
            value = link.result
        m.d.comb += self.result.eq(value)
        return m


class Link(Component):
    def __init__(self):
        super().__init__(value=In(40), step=In(3), result=Out(40))

    def elaborate(self, platform):
        m, count = Module(), Signal(3, init=5)
        with m.If(count != self.step):
            m.d.sync += count.eq(count + 1)
        m.d.comb += self.result.eq(staged(m, "held", ((self.value >> count) + self.value)[:40]))
        return m


def verilog_of(top):
    return rewritten(Hierarchy("unit").convert(top, ports_of(top)))


def rewritten(rtlil):
    """A small design does not give every rewrite something to do."""
    verilog = write_verilog(rtlil)
    for step in rewrites.REWRITES:
        verilog = step(verilog)
    return verilog


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(x, marks=pytest.mark.slow) for x in range(1, 20))]
)
def test_random_logic_gives_the_same(seed, tmp_path):
    check(tmp_path, verilog_of(Medley(seed)), "unit")


class Rarities(Component):
    """What an edit may bring, though the accelerator has none of it."""

    def __init__(self, entries=4):
        self._entries = entries
        super().__init__(a=In(16), b=In(5), result=Out(49))

    def elaborate(self, platform):
        m, a, b, chosen = Module(), self.a, self.b, Signal(16)
        with m.Switch(b):
            for number, patterns in enumerate([(3, 17), ("1----",), ("--0-1", 2), ("0-1--",)]):
                with m.Case(*patterns):
                    m.d.sync += chosen.eq(a + number)
        far = a >> Cat(b[:2], Const(0, 62), b[2])
        table = Array(Const(n * n % 65521, 16) for n in range(self._entries))
        m.d.sync += self.result.eq(Cat(chosen, far, a.xor(), table[a[:10]]))
        return m


def test_patterns_parity_and_a_huge_shift_give_the_same(tmp_path):
    check(tmp_path, verilog_of(Rarities()), "unit")


def test_logic_that_is_too_deep_is_refused():
    with pytest.raises(UnsupportedError, match="long chain"):
        rewrite(verilog_of(Rarities(entries=1024)), "unit")


def test_a_refusal_names_the_module(design):
    with pytest.raises(UnsupportedError, match=r"`initial \$stop;`, in the module systolith$"):
        rewrite(design.replace("endmodule", "  initial $stop;\nendmodule", 1))


def test_instances_become_a_loop(tmp_path):
    verilog = verilog_of(Chain())
    check(tmp_path, verilog, "unit")
    assert "n < 16;" in rewrite(verilog, "unit")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (r"(woken_0 = woken_0) \| 64'h\w+", r"\1"),
        (r"_next = t", " = t"),
    ],
    ids=["nothing is woken", "no write is held back"],
)
def test_a_wrong_form_is_found(design, old, new, tmp_path):
    plain, bench = around(design, "systolith_compute_unit")
    wrong, count = re.subn(old, new, rewrite(plain, "top"))
    assert count and run(tmp_path, wrong, bench, "-g2012") != run(tmp_path, plain, bench)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("$signed(low) + ", "$signed(low) - "),
        ("shadow <= weights;", "shadow[3:0] <= weights[3:0];"),
        (".low(pair_4_2__low)", ".low(pair_3_1__low)"),
        ("low_out = 15'h0000;", "low_out = 15'h0005;"),
    ],
)
def test_an_edit_shows(design, tmp_path, old, new):
    unedited = run(tmp_path, *around(design, "systolith_array"))
    assert check(tmp_path, design.replace(old, new), "systolith_array") != unedited


@pytest.mark.slow
def test_every_kind_of_mutant_is_compiled():
    lines = netlist(SMALL)
    compiled = rewrite(mutants.mutated(lines, mutants.choose(lines, 400, seed=0)))
    assert "$value$plusargs" in compiled and compiled.count("(mutant != ") > 300


@pytest.mark.slow
@pytest.mark.parametrize(
    "config", [*NAMED.values(), Config(rows=64, columns=64, accumulator_bytes=65536)], ids=str
)
def test_every_design_is_compiled(config):
    assert rewrite(cosim.generate_verilog(config)).count("always @") == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("@(posedge clk)", "@(negedge clk)"),
        ("@(posedge clk)", "@(posedge clk or posedge rst)"),
        (".clk(clk)", ".clk(clk & irq)"),
        ("  assign tmp_1 = ", "  assign tmp_1 = clk & "),
        ("  assign tmp_1 = ", "  assign tmp_1 = tmp_1 & "),
        ("  assign tmp_1 = ", "  assign tmp_1 = 8'hx & "),
        ("    moving <= ", "    moving = "),
        ("    moving <= ", '    $display("moving");\n    moving <= '),
        ("words[words_index] = 0;", "words[words_index] = -1;"),
        ("  assign tmp_1 = ", "  assign tmp_1 = rst || "),
        ("  assign tmp_1 = ", "  assign tmp_1 = ~&"),
        ("endmodule", "endmodule\n`define OTHER"),
        ("module systolith(", "module other("),
    ],
)
def test_other_verilog_is_refused(design, old, new):
    assert old in design
    with pytest.raises(UnsupportedError):
        rewrite(design.replace(old, new, 1))
