"""Chooses the largest accelerator that fits on a board's FPGA beside the rest of the system."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product

from systolith.errors import InputError
from systolith.report.text import byte_size
from systolith.sweep.area import Area, estimate_area
from systolith_hw.config import Config

CAPACITY = {
    "12F": Area(luts=12_096, dsps=28, block_rams=32),
    "25F": Area(luts=24_288, dsps=28, block_rams=56),
    "45F": Area(luts=43_848, dsps=72, block_rams=108),
    "85F": Area(luts=83_640, dsps=156, block_rams=208),
}
REST = Area(luts=8_700, dsps=4, block_rams=29)
"""The CPU with its ROM and RAM, LiteDRAM for DDR3, and the buses."""
ROUTABLE = 0.58
"""The share of the LUTs that a system may take. nextpnr adds some as it packs them, and its
router slows down steeply as the chip fills."""

_SIDES = (16, 8, 4)
"""Layers' channels come in powers of two, so arrays between these gain little."""
_BUFFERS = ((128, 64, 32), (64, 64, 32), (32, 64, 32), (16, 64, 32), (16, 32, 16), (16, 16, 8))
"""KiB of activations, weights and accumulators. Fewer activations also mean fewer vector lanes."""


def choose(device: str, bus_bits: int) -> tuple[Config, str]:
    """The largest array that fits, with the largest buffers, and why it is that one."""
    arrays = [
        Config(rows=r, columns=c, bus_bits=bus_bits) for r, c in product(_SIDES, _SIDES) if r >= c
    ]
    why = "no array that is tried is larger"
    for array in sorted(arrays, key=lambda config: -config.rows * config.columns):
        config = with_buffers(array, device)
        if not (lack := shortage(config, device)):
            return config, why
        why = f"with {config.rows}x{config.columns} the system would need {lack}"
    raise InputError(
        f"no accelerator fits the {device} beside the CPU and the DRAM controller: {why}. "
        "Give --array or --config to try one all the same"
    )


def with_buffers(array: Config, device: str) -> Config:
    """`array` with the largest buffers that fit, or else with those that come nearest."""
    configs = [*_buffers(array)]
    fitting = (config for config in configs if not shortage(config, device))
    return next(fitting, min(configs, key=lambda config: _fullest(config, device)))


def shortage(config: Config, device: str) -> str | None:
    """What the system would need too much of, by the formula's estimate."""
    amounts = zip(("LUTs", "DSPs", "block RAMs"), estimate(config), _room(device), strict=True)
    over = [
        f"about {n:,} {x}, where there is room for {most:,}" for x, n, most in amounts if n > most
    ]
    return ", and ".join(over) or None


def estimate(config: Config) -> Area:
    """Of the whole system."""
    return Area(*map(sum, zip(estimate_area(config), REST, strict=True)))


def describe(config: Config) -> str:
    sizes = (config.activation_bytes, config.weight_bytes, config.accumulator_bytes)
    activations, weights, sums = map(byte_size, sizes)
    return (
        f"{config.rows}x{config.columns} with {activations} for activations, {weights} for "
        f"weights and {sums} for sums"
    )


def _room(device: str) -> Area:
    capacity = next(area for size, area in CAPACITY.items() if f"-{size}-" in device)
    return capacity._replace(luts=round(int(ROUTABLE * capacity.luts), -2))


def _fullest(config: Config, device: str) -> float:
    return max(used / most for used, most in zip(estimate(config), _room(device), strict=True))


def _buffers(array: Config) -> Iterator[Config]:
    for activations, weights, sums in _BUFFERS:
        with suppress(ValueError):  # A large array needs large buffers.
            yield replace(
                array,
                activation_bytes=1024 * activations,
                weight_bytes=1024 * weights,
                accumulator_bytes=1024 * sums,
            )
