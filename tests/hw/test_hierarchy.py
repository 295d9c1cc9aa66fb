"""The Verilog has a module for each kind of component, and takes whatever else an edit brings."""

import re

from amaranth import EnableInserter, Module, ResetInserter, Signal
from amaranth.back import rtlil
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from systolith import cosim
from systolith.regress.configs import SMALL
from systolith_hw.logic import Component
from tests.hw.icarus import icarus
from tests.hw.test_faster import Link, rewritten, verilog_of


class Sum(wiring.Component):
    value: In(8)
    result: Out(8)

    def elaborate(self, platform):
        m = Module()
        m.d.sync += self.result.eq(self.result + self.value)
        return m


class Guests(Component):
    """A chain of children, none of which can be a black box."""

    def __init__(self):
        super().__init__(value=In(12), result=Out(8))

    def elaborate(self, platform):
        m, value, late = Module(), self.value, Signal(8)
        m.submodules.bare = bare = Module()
        m.submodules.synchronizer = FFSynchronizer(value[:8], late)
        m.submodules.total = total = ResetInserter(value[8:].all())(Sum())
        m.submodules.link = link = EnableInserter(value[9])(Link())
        m.submodules.rom = rom = Memory(shape=8, depth=4, init=[3, 141, 59, 26])
        m.submodules.ram = ram = Memory(shape=8, depth=2, init=[])
        constant, write = rom.read_port(), ram.write_port()
        read = ram.read_port(transparent_for=[write])
        m.d.comb += [total.value.eq(late), link.value.eq(total.result), link.step.eq(value)]
        m.d.comb += [constant.addr.eq(value), read.addr.eq(value[2]), write.addr.eq(value[3])]
        m.d.comb += [write.en.eq(1), write.data.eq(link.result ^ constant.data)]
        with bare.If(value[10]):
            bare.d.sync += self.result.eq(read.data)
        return m


BENCH = """
module bench;
    reg clk = 0;
    reg [11:0] value = 0;
    wire [7:0] result;
    integer cycle;
    unit unit (.clk(clk), .rst(cycle == 150), .value(value), .result(result));
    initial for (cycle = 0; cycle < 300; cycle = cycle + 1) begin
        value = $random;
        #1 clk = 1;
        #1 clk = 0;
        $display("%h", result);
    end
endmodule
"""


def test_any_child_does_what_amaranth_makes_of_it(tmp_path):
    plain = rewritten(rtlil.convert(Guests(), name="unit", emit_src=False))
    expected = icarus(tmp_path, plain + BENCH)
    assert len(set(expected.split())) > 20 and "x" not in expected
    assert icarus(tmp_path, verilog_of(Guests()) + BENCH) == expected


def test_each_memory_of_the_accelerator_has_a_module_to_itself():
    modules = re.findall(
        r"^module (\w+)(.*?)^endmodule", cosim.generate_verilog(SMALL), re.M | re.S
    )
    holders = {name for name, text in modules if re.search(r"reg .*\w \[\d+:0\];", text)}
    assert holders == {name for name, _ in modules if re.search("_(ram|register_file)_", name)}
    assert len(holders) > 10
