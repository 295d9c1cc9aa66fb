"""Tells whether two runs, or two machines of a cluster, have the same sources of Systolith."""

from pathlib import Path

from systolith.cosim import cache
from systolith.cosim.build import package_folder
from systolith.errors import ToolError

_PACKAGES = ("systolith", "systolith_hw", "systolith_model")
_SOURCES = (".py", ".v", ".cpp", ".vlt", ".toml")


def fingerprint() -> str:
    """Changes with any source of the RTL, the driver, the model or the regression."""
    return cache.key([digest(package_folder(name)) for name in _PACKAGES])


def require_sources(sources: str) -> None:
    """On a worker, given the `fingerprint` of the machine that sent the task."""
    if sources != fingerprint():
        raise ToolError("a worker of the cluster has other sources of Systolith than this machine")


def digest(folder: Path) -> str:
    files = sorted(file for file in folder.rglob("*") if file.suffix in _SOURCES)
    return cache.key([(file.relative_to(folder).as_posix(), file.read_bytes()) for file in files])
