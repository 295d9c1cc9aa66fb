"""Runs neural-network graphs on the RTL of a systolic accelerator.

These names are the public API. Each is imported when first used, so that commands start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from systolith.api import compile_graph, evaluate, generate, inspect, run, run_layer, setup
    from systolith.compiled import CompiledGraph
    from systolith.device import Device, Memory
    from systolith.errors import HardwareError, InputError, ToolError
    from systolith.runs.runner import Result
    from systolith_hw.config import Config

__all__ = [
    "CompiledGraph",
    "Config",
    "Device",
    "HardwareError",
    "InputError",
    "Memory",
    "Result",
    "ToolError",
    "compile_graph",
    "evaluate",
    "generate",
    "inspect",
    "run",
    "run_layer",
    "setup",
]

_HOMES = {
    "Config": "systolith_hw.config",
    "Device": "systolith.device",
    "Memory": "systolith.device",
    "Result": "systolith.runs.runner",
    **dict.fromkeys(("HardwareError", "InputError", "ToolError"), "systolith.errors"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES.get(name, "systolith.api")), name)

    def __dir__() -> list[str]:
        return __all__
