"""The weight-stationary systolic array."""

from typing import Any

from amaranth import Cat, Module, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from systolith_hw import timing
from systolith_hw.compute.pe import WEIGHT_PAIR, ProcessingPair, sum_bits
from systolith_hw.config import Config
from systolith_hw.logic import Component, delayed, history, named, staged

WAVE = data.StructLayout(
    {
        "valid": 1,  # the wave is a pixel of the output
        "swap": 1,  # this wave and those after it meet the tile that was loaded last
        "depthwise": 1,
        "first": 1,  # the pixel's sum starts here
        "last": 1,  # it ends here
        "int8": 1,
        "maximum": 1,
    }
)
"""What travels beside a wave through the array."""


def delayed_wave(m: Module, name: str, wave: Any, cycles: int) -> Any:
    """A `WAVE` some cycles later. A reset clears only `valid`."""
    valid = history(m, f"{name}_valid", wave.valid, cycles)[-1]
    return WAVE(Cat(valid, delayed(m, name, wave.as_value()[1:], cycles)))


def inputs_signature(config: Config) -> wiring.Signature:
    """A wave on its way in.

    vector : an activation for each row.
    taps : in its place in a depthwise wave: a pixel of each line of the window, the oldest first.
    """
    vector = data.ArrayLayout(signed(8), config.rows)
    taps = data.ArrayLayout(data.ArrayLayout(signed(8), config.lanes), config.window_rows)
    return wiring.Signature({"wave": Out(WAVE), "vector": Out(vector), "taps": Out(taps)})


def weights_signature(config: Config) -> wiring.Signature:
    """The weights of one pair of columns a cycle. The strobe `load` comes with a tile's first."""
    weights = data.ArrayLayout(WEIGHT_PAIR, config.rows)
    return wiring.Signature({"load": Out(1), "weights": Out(weights)})


def outputs_signature(config: Config) -> wiring.Signature:
    """A wave on its way out, with the low PEs' sums and then the high PEs'."""
    sums = data.ArrayLayout(signed(sum_bits(config.rows)), config.columns)
    return wiring.Signature({"wave": Out(WAVE), "sums": Out(sums)})


class Array(Component):
    """Activations move right and partial sums move down, through a register at each step.

    All that enters in one cycle is a wave, which reaches row r and pair p after r + p cycles.
    `load`, `swap` and `depthwise` travel with it, so several tiles can be in the array at once::

        vector[0] ->  . . . .      wave n + 1 is one diagonal behind wave n
        vector[1] --> . . . .
        vector[2] ---> . . . .
                       | | | |  sums

    In a depthwise wave each pair of columns is a filter over its own channel of `taps`. Row
    `g * window_columns + i` meets line g as it is i cycles after the wave has entered.

    Members
    -------
    inputs : one wave a cycle. It never stalls: a wave that nobody wants is ignored.
    tile : writes the shadow weights. A `load` may come with the `swap` of the tile before, and
        must come at least a cycle before its own.
    outputs : the wave's result, `timing.array(config)` cycles later.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            inputs=In(inputs_signature(config)),
            tile=In(weights_signature(config)),
            outputs=Out(outputs_signature(config)),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, inputs, outputs = self._config, self.inputs, self.outputs
        lanes, span = config.lanes, config.window_columns
        # The taps' delay lines stand still once they have run empty, and cost little to simulate.
        depthwise = inputs.wave.depthwise
        recent = history(m, "recent", depthwise, config.window_rows * span + lanes - 2)
        filtering = named(m, "filtering", depthwise | staged(m, "was_filtering", recent.any()))
        taps = [
            [
                delayed(
                    m,
                    f"tap_{line}_{lane}",
                    inputs.taps[line][lane],
                    line * span + lane,
                    enable=filtering,
                )
                for lane in range(lanes)
            ]
            for line in range(config.window_rows)
        ]

        entering = Cat(self.tile.load, inputs.wave.swap, depthwise)
        above: list[ProcessingPair] = []
        for row in range(config.rows):
            activation = delayed(m, f"activation_{row}", inputs.vector[row], row)
            weights = delayed(m, f"weights_{row}", self.tile.weights[row], row)
            windowed = row // span < config.window_rows
            controls = above[0].controls_out if above else entering
            if not windowed:
                controls = Cat(controls.load, controls.swap)
            pairs = [ProcessingPair(rows=config.rows, top=row == 0) for _ in range(lanes)]
            for lane, pair in enumerate(pairs):
                m.submodules[f"pair_{row}_{lane}"] = pair
                m.d.comb += [
                    pair.activation.eq(activation),
                    pair.controls.eq(controls),
                    pair.weights.eq(weights),
                    pair.tap.eq(taps[row // span][lane] if windowed else 0),
                ]
                if above:
                    m.d.comb += pair.low.eq(above[lane].low_out), pair.high.eq(above[lane].high_out)
                activation, controls = pair.activation_out, pair.controls_out
            above = pairs

        for lane, pair in enumerate(above):
            skew = lanes - 1 - lane
            m.d.comb += [
                outputs.sums[lane].eq(delayed(m, f"low_{lane}", pair.low_out, skew)),
                outputs.sums[lanes + lane].eq(delayed(m, f"high_{lane}", pair.high_out, skew)),
            ]
        m.d.comb += outputs.wave.eq(delayed_wave(m, "leaving", inputs.wave, timing.array(config)))
        return m
