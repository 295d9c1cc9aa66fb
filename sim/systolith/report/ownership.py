"""Tells the files that Systolith wrote into a folder from the user's own.

Each command writes an index: a JSON file whose `checksums` name its other results. A file is ours
while it has that checksum, so one that the user has edited is theirs.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

_SYNTHESIS = [f"{tool}.{kind}" for tool in ("ecp5", "xilinx") for kind in ("ys", "log")]
_SYNTHESIS += ["systolith.v", "wrapper.v", "netlist.json", "nextpnr.log", "nextpnr.json"]

_WITHOUT_CHECKSUMS = {
    "report.json": ({"backend", "total", "layers"}, []),
    "sweep.json": ({"graph", "points"}, ["sweep.csv", "sweep.html"]),
    "synth.json": ({"speed_grade", "resources"}, _SYNTHESIS),
    "regress.json": ({"success", "suites"}, ["junit.xml", "coverage-holes.txt"]),
    "mutation.json": ({"success", "mutants"}, []),
    "manifest.json": ({"hardware", "steps"}, ["program.bin", "constants.bin"]),
    "failure-*.json": ({"simulator", "steps"}, []),
}
"""Version 0.1 wrote no checksums. Its JSON files are known by these keys, and vouch for the files
named here or in their `files`."""

_BEGINNINGS = {
    "journal.jsonl": b'\n{"header": {"schema": ',
    "waves-failed.fst": b"\0\0\0\0\0\0\0\x01\x49",
    "waves-failed.gtkw": b"[*] Written by Systolith",
}
"""A command that fails leaves these without an index. Either may be cut short."""

_EXPORT, _SOC = "export.json", "soc.json"
_EXPORT_BANNER = b"Written by `systolith export`."
_RUNTIME = ["systolith.v", "systolith.toml", "systolith.h", "systolith.c"]


def write_index(folder: Path, name: str, document: Any, *, indent: int = 2) -> None:
    """Adds to `document` the checksums of all that `folder` holds, and saves it there."""
    document["checksums"] = {file.name: _checksum(file) for file in sorted(folder.iterdir())}
    text = json.dumps(document, indent=indent, allow_nan=False) + "\n"
    (folder / name).write_bytes(text.encode())


def results(folder: Path, index: str) -> set[str]:
    """What is left in `folder`, unchanged, of the results that `index` describes."""
    document = _document(folder / index)
    if isinstance(checksums := document.get("checksums"), dict):
        present = (file for file in folder.iterdir() if file.name in checksums)
        return {index, *(x.name for x in present if _checksum(x) == checksums[x.name])}
    if index == _EXPORT:
        return _export_without_index(folder)
    for pattern, (keys, names) in _WITHOUT_CHECKSUMS.items():
        if fnmatchcase(index, pattern) and keys <= document.keys():
            listed = document.get("files")
            own = [index, *(listed if isinstance(listed, list) else names)]
            return {file.name for file in folder.iterdir() if file.name in own and _is_plain(file)}
    return set()


def users_files(folder: Path, index: str, names: Iterable[str]) -> set[str]:
    """Those of `names` that are in `folder`, and that no command of ours wrote."""
    unknown = {x for x in names if os.path.lexists(folder / x) and not _begins_as_ours(folder / x)}
    for name in dict.fromkeys((index, *unknown, _EXPORT, _SOC, *_WITHOUT_CHECKSUMS)):
        if unknown:
            unknown -= results(folder, name)
    return unknown


def _begins_as_ours(file: Path) -> bool:
    start = _BEGINNINGS.get(file.name)
    return start is not None and _is_plain(file) and start.startswith(_head(file)[: len(start)])


def _export_without_index(folder: Path) -> set[str]:
    headers = ("systolith_registers.h", "systolith_program.h")
    signed = [name for name in headers if _EXPORT_BANNER in _head(folder / name)]
    if not signed:
        return set()
    names = {*signed, *_RUNTIME, *results(folder, "manifest.json")}
    return {name for name in names if _is_plain(folder / name)}


def _document(file: Path) -> Mapping[str, Any]:
    """Empty unless the file is JSON with a `schema`, as all of ours are."""
    with suppress(OSError, ValueError, RecursionError):
        if file.suffix == ".json" and _is_plain(file):
            document = json.loads(file.read_bytes())
            if isinstance(document, dict) and isinstance(document.get("schema"), int):
                return document
    return {}


def _checksum(file: Path) -> str | None:
    if not _is_plain(file):
        return None
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _head(file: Path) -> bytes:
    if not _is_plain(file):
        return b""
    with file.open("rb") as opened:
        return opened.read(200)


def _is_plain(file: Path) -> bool:
    """Systolith writes no links, folders or devices."""
    return file.is_file() and not file.is_symlink()
