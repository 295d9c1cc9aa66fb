"""The energy estimate: counted events, times the picojoules of each.

The default prices are Horowitz's figures for 45 nm. docs/sizing.md gives their source.
"""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from systolith.options import FilePath
from systolith.report.schema import Energy
from systolith.runs.hardware import Hardware, read_settings
from systolith_hw.config import Config
from systolith_model.errors import blame, require

_MULTIPLY_8, _MULTIPLY_32, _ADD_32, _ADD_FLOAT_32 = 0.2, 3.1, 0.1, 0.9
_ACCESS_BYTES = 8
_SRAM_ACCESS = {8 * 1024: 10, 32 * 1024: 20, 1024 * 1024: 100}
"""By the memory's size."""
_DRAM_ACCESS = 1300
_DRAM_LATENCY = 100
"""A memory with this latency or more is priced as DRAM."""
_MOST_PICOJOULES = 10**9


def choose_prices(hardware: Hardware, file: FilePath | None) -> Energy:
    """The prices in `file` take the place of the default ones."""
    prices, given = _default_prices(hardware.config), read_prices(file)
    kind = "dram" if hardware.memory.latency >= _DRAM_LATENCY else "sram"
    prices |= given
    buses = {name: prices.pop(f"{name}_byte") for name in ("sram", "dram")}
    return Energy(
        table=None if file is None else str(file),
        memory=kind,
        picojoules=prices | {"bus_byte": buses[kind]},
    )


def read_prices(file: FilePath | None) -> dict[str, float]:
    if file is None:
        return {}
    prices = read_settings(Path(file), list(_default_prices(Config())))
    with blame(file=str(file)):
        require(prices, "it gives no price")
        for name, price in prices.items():
            require(
                type(price) in (int, float) and 0 <= price <= _MOST_PICOJOULES,
                f"{name} must be a number of picojoules from 0 to {_MOST_PICOJOULES:,}, "
                f"not {price!r}",
            )
    return prices


def microjoules(events: Mapping[str, int], energy: Energy) -> float:
    return math.fsum(energy["picojoules"][name] * count for name, count in events.items()) / 1e6


def _default_prices(config: Config) -> dict[str, float]:
    prices = {
        "int4_mac": _MULTIPLY_8 / 2 + _ADD_32,
        "int8_mac": _MULTIPLY_8 + _ADD_32,
        "requantizer_multiply": _MULTIPLY_32 + _ADD_32,
        "vector_operation": _ADD_FLOAT_32,
        "activation_buffer_byte": _sram_byte(config.bank_bytes),
        "weight_buffer_byte": _sram_byte(config.weight_bytes),
        "accumulator_byte": _sram_byte(4 * config.columns * config.accumulator_depth),
        "sram_byte": _sram_byte(max(_SRAM_ACCESS)),
        "dram_byte": _DRAM_ACCESS / _ACCESS_BYTES,
    }
    return {name: round(price, 2) for name, price in prices.items()}


def _sram_byte(size: int) -> float:
    """Interpolates on logarithmic axes. Beyond the table's ends, the nearest entry holds."""
    sizes, prices = np.log([*_SRAM_ACCESS]), np.log([*_SRAM_ACCESS.values()])
    return math.exp(np.interp(math.log(size), sizes, prices)) / _ACCESS_BYTES
