"""Converts each distinct component to RTLIL once, with the ports of its signature.

Left alone, Amaranth writes a module for each instance, with a port for each wire that happens to
cross its border. Here a parent is converted with its children replaced by black boxes. Any other
kind of child, such as a bare `Module` or a ROM, is left to Amaranth.
"""

import re
from collections import Counter
from typing import Any

from amaranth import (
    ClockDomain,
    ClockSignal,
    Instance,
    Module,
    ResetInserter,
    ResetSignal,
    Signal,
    Value,
)
from amaranth.back import rtlil  # type: ignore[attr-defined]  # The stubs lack it.
from amaranth.hdl._ir import PortDirection
from amaranth.hdl._xfrm import TransformedElaboratable
from amaranth.lib.fifo import FIFOInterface, SyncFIFO, SyncFIFOBuffered
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In

from systolith_hw.logic import Component
from systolith_hw.verilog.ram import Ram

Port = tuple[str, Signal, bool]
"""Its name, its signal, and whether it is an input."""

_QUEUE_INPUTS = ("w_data", "w_en", "r_en")
_QUEUE_OUTPUTS = ("w_rdy", "w_level", "r_data", "r_rdy", "r_level", "level")
_UNNAMED = "_unnamed_"


def ports_of(part: Any) -> list[Port]:
    """Of a component, or of one of Amaranth's queues, which have no signature."""
    if isinstance(part, FIFOInterface):
        names = (*_QUEUE_INPUTS, *_QUEUE_OUTPUTS)
        found = [(name, getattr(part, name), name in _QUEUE_INPUTS) for name in names]
    else:
        found = [
            ("__".join(map(str, path)), Value.cast(value), member.flow == In)
            for path, member, value in part.signature.flatten(part)
        ]
    # A stream that is always ready has a constant in place of that port.
    return [port for port in found if isinstance(port[1], Signal) and len(port[1])]


class Hierarchy:
    """The modules below one top module. With `sources`, attributes name their Python lines."""

    def __init__(self, name: str, *, sources: bool = False) -> None:
        self._name, self._sources = name, sources
        self._by_arguments: dict[object, str] = {}
        self._by_text: dict[str, str] = {}
        self._variants = Counter[str]()

    def convert(self, top: Any, ports: list[Port]) -> str:
        """The RTLIL of `top`, and of all that it contains."""
        self._by_text[self._text(_used(top), ports)] = self._name
        return "".join(text.replace(_UNNAMED, name) for text, name in self._by_text.items())

    def _text(self, part: Any, ports: list[Port]) -> str:
        m = part.elaborate(None)
        if not isinstance(part, Ram):
            children = m._named_submodules
            for name, (child, place) in children.items():
                if _can_be_a_black_box(child):
                    children[name] = self._instance(m, name, child, place), place
        sync: Any = ClockDomain()
        m.domains += sync
        directed = [
            (name, signal, PortDirection.Input if is_input else PortDirection.Output)
            for name, signal, is_input in [*ports, ("clk", sync.clk, True), ("rst", sync.rst, True)]
        ]
        text: str = rtlil.convert(m, name=_UNNAMED, ports=directed, emit_src=self._sources)
        return re.sub(r"^attribute \\(top|generator) .*\n", "", text, flags=re.MULTILINE)

    def _instance(self, m: Module, name: str, part: Any, place: Any) -> Instance:
        """A `ResetInserter` cannot reach into a black box, so its control joins the port `rst`."""
        reset: Value = ResetSignal()
        if inserters := getattr(_used(part), "_transforms_", ()):
            part = _used(part._elaboratable_)
        for inserter in inserters:
            reset |= inserter.controls["sync"]
        if isinstance(part, Memory):
            part = _used(Ram.in_place_of(m, part))
        ports = ports_of(part)
        wires: list[Any] = [("i", "clk", ClockSignal()), ("i", "rst", reset)]
        wires += [("i" if is_input else "o", port, signal) for port, signal, is_input in ports]
        module = self._module(part, ports)
        for port, signal, _ in ports:
            signal.name = f"{name}__{port}"
        return Instance(module, *wires, src_loc=place)

    def _module(self, part: Any, ports: list[Port]) -> str:
        """The name of the part's module, which is converted if it is the first of its kind."""
        arguments = (part.width, part.depth) if isinstance(part, FIFOInterface) else part.arguments
        key = type(part), repr(arguments)
        if key not in self._by_arguments:
            text = self._text(part, ports)
            if text not in self._by_text:
                title = _title(part)
                self._variants[title] += 1
                number = f"_{self._variants[title]}" * (self._variants[title] > 1)
                self._by_text[text] = f"{self._name}_{title}{number}"
            self._by_arguments[key] = self._by_text[text]
        return self._by_arguments[key]


def _can_be_a_black_box(part: Any) -> bool:
    if isinstance(part, TransformedElaboratable):
        only_resets = all(isinstance(inserter, ResetInserter) for inserter in part._transforms_)
        return only_resets and _can_be_a_black_box(part._elaboratable_)
    if isinstance(part, Memory):
        return Ram.can_replace(part)
    return isinstance(part, Component | SyncFIFO | SyncFIFOBuffered)


def _used(part: Any) -> Any:
    """Spares it Amaranth's warning that it was never elaborated."""
    part._MustUse__used = True
    return part


def _title(part: Any) -> str:
    if isinstance(part, Ram):
        return part.title
    if isinstance(part, FIFOInterface):
        return f"fifo_{part.depth}x{part.width}"
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(part).__name__).lower()
