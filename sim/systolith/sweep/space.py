"""The design points of a sweep, from the values that the user gives for each axis."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from typing import NamedTuple

from systolith.device import PRESETS, Memory
from systolith.options import WEIGHT_BITS, parse_sizes
from systolith_hw.config import BUS_WIDTHS, Config
from systolith_model.errors import require

BUFFERS = ("activation_bytes", "weight_bytes", "accumulator_bytes")
DEFAULT_ARRAYS = ((8, 8), (8, 16), (16, 16), (16, 32), (32, 32))
DEFAULT_BUFFER_DIVISORS = (4, 2, 1)
MOST_POINTS = 10_000
_UNITS = {"": 1, "k": 1024, "m": 1024 * 1024}


class Design(NamedTuple):
    config: Config
    memory: Memory
    weight_bits: str | None


@dataclass(frozen=True)
class Space:
    designs: list[Design]
    skipped: list[str]
    """A sentence for each configuration that cannot be built."""


def plan(
    base: Config | None,
    arrays: Sequence[str],
    buffers: Mapping[str, Sequence[str]],
    memories: Sequence[str],
    weight_bits: Sequence[str],
    bus_bits: Sequence[str] = (),
    id_bits: int | None = None,
) -> Space:
    """Every combination. An axis without values has the one of `base`, or else a default range."""
    shapes = [_array(word) for word in _words("--array", arrays)]
    shapes = shapes or ([(base.rows, base.columns)] if base else [*DEFAULT_ARRAYS])
    sizes = _buffer_sizes(base, buffers)
    usual = base or Config()
    ids = usual.id_bits if id_bits is None else id_bits
    buses = [*dict.fromkeys(map(_bus, _words("--bus-bits", bus_bits)))] or [usual.bus_bits]
    timings = list(dict.fromkeys(memory for text in memories for memory in _memories(text)))
    widths: list[str | None] = [*dict.fromkeys(map(_width, _words("--weight-bits", weight_bits)))]
    timings, widths = timings or [PRESETS["sram"]], widths or [None]
    count = len(shapes) * len(sizes) * len(buses) * len(timings) * len(widths)
    require(count <= MOST_POINTS, f"a sweep has at most {MOST_POINTS:,} points, not {count:,}")

    configs, skipped = [], []
    for shape, size, bus in dict.fromkeys(product(shapes, sizes, buses)):
        values = dict(zip(("rows", "columns", *BUFFERS), (*shape, *size), strict=True))
        values |= {"bus_bits": bus, "id_bits": ids}
        try:
            configs.append(Config(**values))
        except ValueError as error:
            skipped.append(f"{describe(values)} cannot be built: {error}")
    require(configs, skipped[0] if skipped else "")
    combinations = product(widths, timings, configs)
    return Space([Design(config, memory, bits) for bits, memory, config in combinations], skipped)


def describe(hardware: Mapping[str, int]) -> str:
    """As `16x16, 128K/64K/32K`, and then the bus if it is narrow."""
    bus = f", {hardware['bus_bits']}-bit bus" if has_narrow_bus(hardware) else ""
    return f"{hardware['rows']}x{hardware['columns']}, {describe_buffers(hardware)}{bus}"


def has_narrow_bus(hardware: Mapping[str, int]) -> bool:
    return hardware["bus_bits"] < max(BUS_WIDTHS)


def describe_buffers(hardware: Mapping[str, int]) -> str:
    sizes = (hardware[name] for name in BUFFERS)
    return "/".join(str(size) if size % 1024 else f"{size // 1024}K" for size in sizes)


def _words(option: str, values: Sequence[str]) -> list[str]:
    """An option may be repeated, or hold a list."""
    words = [word.strip().lower() for value in values for word in value.split(",")]
    require(all(words), f"{option} has an empty value in {','.join(values)!r}")
    return words


def _array(word: str) -> tuple[int, int]:
    sizes = parse_sizes("--array", word)
    require(len(sizes) == 2, f"--array is a list of ROWSxCOLUMNS, such as 8x8,16x16, not {word!r}")
    return sizes[0], sizes[1]


def _buffer_sizes(base: Config | None, given: Mapping[str, Sequence[str]]) -> list[tuple[int, ...]]:
    usual = asdict(base or Config())
    if base is None and not any(given.values()):
        return [tuple(usual[name] // n for name in BUFFERS) for n in DEFAULT_BUFFER_DIVISORS]
    axes = []
    for name in BUFFERS:
        option = f"--{name.replace('_', '-')}"
        sizes = [_size(option, word) for word in _words(option, given.get(name, ()))]
        require(len(sizes) <= 32, f"{option} has {len(sizes)} values, and can have at most 32")
        axes.append(sizes or [usual[name]])
    return list(product(*axes))


def _size(option: str, word: str) -> int:
    found = re.fullmatch(r"([0-9]{1,12})\s*([km]?)(?:i?b)?", word)
    require(found is not None, f"{option} is a list of sizes, such as 32K,65536, not {word!r}")
    assert found is not None
    return int(found[1]) * _UNITS[found[2]]


def _memories(text: str) -> list[Memory]:
    """A comma parts two memories, unless it is the one of BYTES,LATENCY."""
    return [
        Memory.parse(part) for part in re.findall(r"[\s\d-]+,[\s\d-]+(?![^,])|[^,]+|^,*$", text)
    ]


def _bus(word: str) -> int:
    widths = [*map(str, BUS_WIDTHS)]
    require(word in widths, f"--bus-bits takes {', '.join(widths)}, not {word!r}")
    return int(word)


def _width(word: str) -> str:
    require(word in WEIGHT_BITS, f"--weight-bits takes {', '.join(WEIGHT_BITS)}, not {word!r}")
    return word
