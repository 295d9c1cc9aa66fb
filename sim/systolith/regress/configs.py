"""The hardware configurations of the regression. Each costs a build, so quick tests share them."""

from dataclasses import replace

from systolith_hw.config import Config
from systolith_hw.registers import checksum

SMALL = Config(rows=4, columns=4, activation_bytes=2048, weight_bytes=1024, accumulator_bytes=512)
"""The smallest of everything, so that every layer is cut into many tiles."""
OBLONG = Config(rows=9, columns=6, activation_bytes=8192, weight_bytes=2048, accumulator_bytes=2048)
"""Neither square nor a power of two."""
TALL = Config(rows=21, columns=4, activation_bytes=8192, weight_bytes=2048, accumulator_bytes=1024)
"""Its banks and weight lines are wider than the bus, and its depthwise window is the widest."""
NARROW = replace(SMALL, bus_bits=32, id_bits=4)
"""The narrowest bus, with IDs."""
DEFAULT = Config()

NAMED = {"small": SMALL, "oblong": OBLONG, "tall": TALL, "narrow": NARROW, "default": DEFAULT}


def name_of(config: Config) -> str:
    names = {known: name for name, known in NAMED.items()}
    name = f"{config.rows}x{config.columns}-{checksum(config):08x}"
    name += f"-bus{config.bus_bits}" * (config.beat_parts > 1)
    name += f"-id{config.id_bits}" * (config.id_bits > 0)
    return names.get(config, name)
