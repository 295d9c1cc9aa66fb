"""The accelerator's Verilog, line by line, with the line of Amaranth behind each."""

import linecache
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import systolith_hw
from systolith.cosim.faster.syntax import INSTANCE, MODULE
from systolith_hw.config import Config

_ATTRIBUTE = re.compile(r'\(\* (?:src = "(?P<file>[^"|]*?):(?P<line>\d+)[^"]*"|\w[^*]*) \*\) ?')
_DECLARATION = re.compile(r"  (?:wire|reg) (?:signed )?(?:\[\d+:0\] )?(\w+)")


class Source(NamedTuple):
    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Line(NamedTuple):
    text: str
    module: str
    """The path below the top module of its module's first instance."""
    source: Source | None
    """None where no line of the hardware's own is behind it, as in Amaranth's queues."""


@cache
def netlist(config: Config) -> tuple[Line, ...]:
    paths = {module: path for path, module in reversed(_modules(config).items())}
    lines, path, source = [], "", None
    for annotated in _verilog(config).splitlines():
        for attribute in _ATTRIBUTE.finditer(annotated):
            if attribute["file"]:
                source = _source(Path(attribute["file"]), int(attribute["line"]))
        if text := _ATTRIBUTE.sub("", annotated).rstrip():
            if found := re.match(r"module (\w+)", text):
                path = paths[found[1]]
            lines.append(Line(text, path, source))
            source = None
    return tuple(lines)


def first_instance(config: Config, path: str) -> str | None:
    """The `Line.module` of the lines that the instance at `path` is made of."""
    modules = _modules(config)
    return next((first for first in modules if modules[first] == modules.get(path)), None)


@cache
def _verilog(config: Config) -> str:
    from systolith_hw.verilog import generate

    return generate(config, sources=True)


@cache
def _modules(config: Config) -> dict[str, str]:
    """The module of each instance, by its path."""
    texts = {module["name"]: module[0] for module in MODULE.finditer(_verilog(config))}

    def below(path: str, module: str) -> Iterator[tuple[str, str]]:
        yield path, module
        for child in INSTANCE.finditer(texts[module]):
            yield from below(f"{path}.{child['name']}".lstrip("."), child["module"])

    return dict(below("", "systolith"))


def declarations(lines: Sequence[Line]) -> dict[tuple[str, str], Line]:
    """By module and signal."""
    found = ((line, _DECLARATION.match(line.text)) for line in lines)
    return {(line.module, match[1]): line for line, match in found if match}


def _source(file: Path, line: int) -> Source | None:
    package = Path(systolith_hw.__file__).parent
    if not file.is_relative_to(package) or file.is_relative_to(package / "verilog"):
        return None
    text = linecache.getline(str(file), line).strip()
    return Source(file.relative_to(package).as_posix(), line, text)
