"""The hardware that `--config`, `--array`, the bus's options and `--memory` describe."""

import os
import tomllib
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NamedTuple

from systolith.device import SRAM, Memory
from systolith.errors import InputError
from systolith.options import FilePath, Options, parse_sizes
from systolith.regress.configs import NAMED
from systolith_hw.config import Config
from systolith_model.errors import blame, require
from systolith_model.files import read_bytes
from systolith_model.files.text import decode

_MAX_SETTINGS_BYTES = 2**20


class Hardware(NamedTuple):
    config: Config
    memory: Memory

    @property
    def warnings(self) -> list[str]:
        width = self.config.bus_bits // 8
        if self.memory.bytes_per_cycle <= width or self.memory == SRAM:
            return []
        return [
            f"--memory {self.memory} is faster than the bus, which carries {width} bytes a "
            f"cycle each way: more than {width} helps only while reads and writes overlap, "
            f"and more than {2 * width} never"
        ]


def choose_hardware(options: Options) -> Hardware:
    """`--array`, `--bus-bits` and `--id-bits` override what `--config` says."""
    values: dict[str, Any] = {}
    origins = []
    if isinstance(options.config, Config):
        values = asdict(options.config)
    elif options.config is not None:
        values = _read_config(options.config)
        origins.append(str(options.config))
    if options.array is not None:
        sizes = parse_sizes("--array", options.array)
        require(len(sizes) == 2, f"--array is ROWSxCOLUMNS, such as 16x16, not {options.array!r}")
        values["rows"], values["columns"] = sizes
        origins.append("--array")
    for name, option in (("bus_bits", "--bus-bits"), ("id_bits", "--id-bits")):
        if (bits := getattr(options, name)) is not None:
            values[name] = bits
            origins.append(option)
    try:
        config = Config(**values)
    except ValueError as error:
        raise InputError(str(error), file=" with ".join(origins)) from None
    return Hardware(config, Memory.parse(str(options.memory)))


def _read_config(source: FilePath) -> dict[str, Any]:
    """A file comes before a configuration of the same name."""
    if isinstance(source, str) and source in NAMED and not os.path.isfile(source):
        return asdict(NAMED[source])
    if not os.path.lexists(source) and not Path(source).suffix:
        raise InputError(f"it is not a file, nor one of {', '.join(NAMED)}", file=str(source))
    return read_settings(Path(source), [field.name for field in fields(Config)])


def read_settings(path: Path, known: Sequence[str]) -> dict[str, Any]:
    """A TOML file whose keys are among the `known` ones."""
    data = read_bytes(path)
    with blame(file=str(path)):
        require(len(data) <= _MAX_SETTINGS_BYTES, "it is too large to be a file of settings")
        try:
            values = tomllib.loads(decode(data).rstrip("\0\x1a"))
        except (ValueError, RecursionError) as error:
            raise InputError(f"it is not valid TOML: {error}") from None
        for key in values:
            require(key in known, f"{key!r} is not a setting; they are {', '.join(known)}")
    return values
