"""The output path: the requantizers, and the residual addition that borrows them."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from systolith_hw import timing
from systolith_hw.config import Config
from systolith_hw.drain.products import WEIGHTED_PASS, SmallProducts
from systolith_hw.drain.records import has_small_records, record_layout
from systolith_hw.drain.requantize import TABLE_WRITE, Requantizer
from systolith_hw.drain.scale import OPERANDS, loan_signature
from systolith_hw.drain.totals import LEAD
from systolith_hw.isa import (
    ADD_LEFT_SHIFT,
    SMALL_BIAS_BITS,
    WEIGHTED_LEFT_SHIFT,
    Drain,
    Route,
    Table,
)
from systolith_hw.logic import (
    Component,
    delayed,
    history,
    layout_of,
    named,
    resized,
    staged,
    unreset,
)

_RIGHT = timing.OPERAND_PASS
_LEFT = timing.REQUANTIZE
_TOTAL = _LEFT + timing.SCALE


class OutputPath(Component):
    """Takes a vector through the requantizers once, or two or four times for an addition.

    TFLite's addition scales both operands and then their sum. Multipliers are too dear to
    have four sets of, so the passes take turns, each in its own cycle modulo 4::

        cycle  0   the array's sums        -> int8 at 11
        cycle  9   the operand             -> int32 at 16
        cycle 11   the int8 of cycle 0     -> int32 at 18
        cycle 18   the two int32, added    -> int8 at 29

    A `weighted` addition has only the first and the last of those, since `SmallProducts` scales
    the addends. That also makes a block's multiplier times its factor, which then meets the sums.

    Members
    -------
    command, route : steady while `busy`, unless it and the one before both have mode QUANTIZE.
    booking : a strobe in the cycle before each `issue` but a block's, and before a refused one.
    issue, sums, record : a strobe and its vector. In RESCALE mode, `record` stays while `busy`.
    multipliers : the record of a block, a cycle after `issue`.
    reading, operand : a strobe, and the operand's bytes `timing.BANK_READ` cycles after it.
    tables : writes each lane's lookup table.
    done, results : a strobe, `timing.OUTPUT[route]` cycles after `issue`, and its int8 vector.
    summing, raw : in their place for int32: a strobe, and `totals.LEAD` cycles later its vector.
    busy : a level, for `timing.OUTPUT[route] + 1` cycles from the one after an `issue`.
    loan : lends the scalers in each cycle for which no pass has booked them.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            command=In(layout_of(Drain)),
            route=In(Route),
            booking=In(1),
            issue=In(1),
            sums=In(data.ArrayLayout(signed(32), config.lanes)),
            record=In(record_layout(config)),
            multipliers=In(data.ArrayLayout(signed(16), config.lanes)),
            reading=In(1),
            operand=In(8 * config.bank_width),
            tables=In(data.ArrayLayout(TABLE_WRITE, config.lanes)),
            done=Out(1),
            results=Out(data.ArrayLayout(signed(8), config.lanes)),
            summing=Out(1),
            raw=Out(data.ArrayLayout(signed(32), config.lanes)),
            busy=Out(1),
            loan=In(loan_signature(config)),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, command = self._config, self.command
        issued = {
            kind: history(m, f"{kind.name.lower()}_passes", self.issue & (self.route == kind), last)
            for kind, last in timing.OUTPUT.items()
        }
        adds, weighted, blocks = (
            issued[kind] for kind in (Route.ADD, Route.WEIGHTED, Route.BLOCKS)
        )
        int32 = (Route.RAW, Route.BLOCKS)
        m.d.comb += [
            self.done.eq(Cat(issued[kind][-1] for kind in Route if kind not in int32).any()),
            self.summing.eq(Cat(issued[kind][-1 - timing.TOTALS - LEAD] for kind in int32).any()),
        ]
        m.d.sync += self.busy.eq(Cat(issued.values()).any())

        operand = unreset(8 * config.bank_width)
        with m.If(history(m, "reads", self.reading, timing.BANK_READ)[-1]):
            m.d.sync += operand.eq(self.operand)

        m.submodules.small_products = products = SmallProducts(config)
        m.d.comb += [
            products.command.eq(command),
            products.weighted.eq(weighted),
            products.sums.eq(self.sums),
            products.multipliers.eq(self.multipliers),
            products.operand.eq(operand),
            products.results.eq(self.results.as_value()),
        ]

        # These travel with their vector, so that the next command need not wait for this one.
        limits = Cat(command.zero_point, command.minimum, command.maximum)
        table = delayed(m, "table_use", command.table, timing.REQUANTIZE - 1)
        limits = Mux(
            adds[_TOTAL + timing.SCALE] | weighted[WEIGHTED_PASS + timing.SCALE],
            Cat(command.total_zero_point, command.total_minimum, command.total_maximum),
            delayed(m, "first_limits", limits, timing.SCALE),
        )
        limits = named(m, "limits", limits)
        not_last = adds[timing.REQUANTIZE - 1] | weighted[timing.REQUANTIZE - 1]
        look_up = named(m, "look_up", Mux(not_last, table == Table.BEFORE_ADD, table >= Table.LAST))

        def addend(side: str) -> Value:
            return _operands(
                command[f"{side}_offset"].shift_left(ADD_LEFT_SHIFT),
                Const(0),
                *(command[f"{side}_{name}"] for name in ("multiplier", "shift", "double_round")),
            )

        loan = self.loan
        small = named(m, "small", has_small_records(command))
        rescale = named(m, "rescale", self.route == Route.RESCALE)
        totalling = named(m, "totalling", adds[_TOTAL] | weighted[WEIGHTED_PASS])
        of_products = named(m, "of_products", blocks[timing.BLOCK_PASS] | weighted[WEIGHTED_PASS])
        passes = {
            Route.ADD: (_RIGHT, _LEFT, _TOTAL),
            Route.RESCALE: (_RIGHT,),
            Route.BLOCKS: (timing.BLOCK_PASS,),
            Route.WEIGHTED: (WEIGHTED_PASS,),
        }
        later = Cat(issued[kind][cycle - 1] for kind in passes for cycle in passes[kind])
        m.d.sync += loan.ready.eq(~self.booking & ~later.any())
        first_pass = staged(m, "first_pass", self.issue & (self.route != Route.BLOCKS))
        # The products are shifted left for the additions' sake. At 63, any block's term is 0.
        block_shift = command.total_shift + WEIGHTED_LEFT_SHIFT
        block_shift = staged(m, "block_shift", Mux(block_shift[6], 63, block_shift)[:6])

        for index in range(config.lanes):
            m.submodules[f"lane_{index}"] = lane = Requantizer()
            product = products.products[index].shift_left(WEIGHTED_LEFT_SHIFT)
            right = Signal(32, name=f"right_{index}", reset_less=True)
            with m.If(adds[_RIGHT + timing.SCALE]):
                m.d.sync += right.eq(Mux(command.subtract, ~lane.scaled, lane.scaled))
            with m.Elif(weighted[WEIGHTED_PASS - 1]):
                m.d.sync += right.eq(product + command.total_bias)

            byte = Mux(adds[_LEFT], lane.result, operand.word_select(index, 8).as_signed())
            value = byte.shift_left(ADD_LEFT_SHIFT)
            if index < config.int32_lanes:
                value = Mux(rescale, operand.word_select(index, 32).as_signed(), value)
            value = Mux(of_products, product, Mux(adds[_TOTAL], lane.scaled, value))
            if index < config.vector_lanes:
                value = Mux(loan.ready, loan.values[index], value)[:32]
            # The sums come late from a block RAM, so they get a register to themselves.
            sums = staged(m, f"sums_{index}", self.sums[index])
            value = staged(m, f"value_{index}", value)

            bias = self.record.bias[index]
            operands = _operands(
                Mux(small, bias[:SMALL_BIAS_BITS].as_signed(), bias),
                Const(0),
                self.record.multiplier[index][:31],
                Mux(small, bias[SMALL_BIAS_BITS:], self.record.shift[index]),
                command.double_round,
            )
            total = _operands(
                right,
                command.subtract & adds[_TOTAL],
                command.total_multiplier,
                command.total_shift,
                command.total_double_round,
            )
            operands = Mux(adds[_RIGHT], addend("right"), operands)
            operands = Mux(adds[_LEFT], addend("left"), operands)
            operands = Mux(totalling, total, operands)
            block = _operands(Const(0), Const(0), products.late_sums[index], block_shift, Const(0))
            operands = Mux(blocks[timing.BLOCK_PASS], block, operands)
            if index < config.vector_lanes:
                operands = Mux(loan.ready, loan.operands[index], operands)
                m.d.comb += loan.products[index].eq(lane.product)
                m.d.comb += loan.scaled[index].eq(lane.scaled)
            m.d.comb += [
                lane.operands.eq(operands),
                lane.value.eq(Mux(first_pass, sums, value)),
                lane.limits.eq(limits),
                lane.look_up.eq(look_up),
                lane.table.eq(self.tables[index]),
                self.results[index].eq(lane.result),
                self.raw[index].eq(lane.scaled),
            ]
        return m


def _operands(*values: Value) -> Value:
    """The fields of `OPERANDS`, each cut or extended to its width."""
    widths = (field.width for _, field in OPERANDS)
    return Cat(resized(value, width) for value, width in zip(values, widths, strict=True))
