"""The options of a run, as the command line and the Python API take them."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, TypeVar, Union

from systolith_model.errors import InputError, require

if TYPE_CHECKING:
    from systolith.device import Memory
    from systolith_hw.config import Config
    from systolith_model.graph import Array

FilePath = str | PathLike[str]
Data = Union[FilePath, "Array", Mapping[str, "Array"]]
"""A file, or what it would hold."""
ShapeOption = str | Sequence[int]

RTL_BACKENDS = ("verilator", "icarus")
BACKENDS = (*RTL_BACKENDS, "golden", "reference", "estimate")
WEIGHT_BITS = ("4", "8", "auto")
FITS = ("crop", "stretch", "pad")
FOR_GRAPHS_ONLY = (
    *("weights", "input", "input_shape", "set", "set_file", "outputs", "save_tflite", "dump"),
    *("mean", "std", "fit", "bgr", "calibration", "error_budget", "keep_float"),
)
"""The options that a language model does not take."""

_READ = ("weights", "input", "set_file", "calibration", "config", "energy")
"""The options that may name a file to read."""

_Number = TypeVar("_Number", int, float)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field is the option of `systolith run` with the same name."""

    weights: FilePath | None = None
    input: Data | None = None
    input_shape: ShapeOption | Mapping[str, ShapeOption] | None = None
    set: Mapping[str, object] = field(default_factory=dict)
    set_file: FilePath | None = None
    outputs: str | Sequence[str] | None = None
    seed: int = 0
    strict: bool = False

    mean: str | Sequence[float] | None = None
    std: str | Sequence[float] | None = None
    fit: str = "crop"
    bgr: bool = False

    weight_bits: int | str | None = None
    calibration: Data | None = None
    error_budget: float | None = None
    rewrite: bool = True
    keep_float: str | Sequence[str] | None = None

    backend: str = "verilator"
    array: ShapeOption | None = None
    config: "FilePath | Config | None" = None
    bus_bits: int | None = None
    id_bits: int | None = None
    verilog: FilePath | Sequence[FilePath] | None = ()
    memory: "str | Memory" = "sram"
    stalls: int | None = None
    clock: float | None = None
    energy: FilePath | None = None

    out: FilePath | None = None
    dump: bool = False
    waves: bool = False
    waves_cycles: str | Sequence[int] | None = None
    waves_layer: str | None = None
    trace: bool = False
    save_tflite: FilePath | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        for name, kind in (
            ("seed", int),
            ("stalls", int),
            ("bus_bits", int),
            ("id_bits", int),
            ("clock", float),
            ("error_budget", float),
        ):
            object.__setattr__(self, name, parse_number(_flag(name), getattr(self, name), kind))
        require(self.seed is not None, "--seed must be a whole number, not None")
        require(isinstance(self.set, Mapping), f"set must be a dictionary, not {self.set!r}")
        for name in (*_READ, "out", "save_tflite"):
            path = getattr(self, name)
            require(not isinstance(path, str) or path, f"{_flag(name)} is empty; it needs a path")
        require(all(self.verilog_files), "--verilog is empty; it needs a path")
        if parse_cycles(self.waves_cycles) or self.waves_layer is not None:
            object.__setattr__(self, "waves", True)
        require(
            self.waves_cycles is None or self.waves_layer is None,
            "give --waves-cycles or --waves-layer, not both",
        )
        require(
            isinstance(self.waves_layer, str | None),
            f"--waves-layer needs a layer's name, not {self.waves_layer!r}",
        )
        _choose("--backend", self.backend, BACKENDS)
        _choose("--fit", self.fit, FITS)
        if self.weight_bits is not None:
            _choose("--weight-bits", str(self.weight_bits), WEIGHT_BITS)
        for name, seed in (("--seed", self.seed), ("--stalls", self.stalls or 0)):
            require(0 <= seed < 2**64, f"{name} must be from 0 to 2^64 - 1, not {seed}")
        require(
            self.clock is None or 1e-6 <= self.clock <= 1e6,
            f"--clock must be a positive number of MHz, at most a million, not {self.clock}",
        )
        if self.error_budget is not None:
            require(self.weight_bits == "auto", "--error-budget needs --weight-bits auto")
            require(
                0 <= self.error_budget < math.inf,
                f"--error-budget must be 0 or more, not {self.error_budget}",
            )
        require(self.out is not None or not (self.waves or self.trace), "waves and trace need out")

    @property
    def uses_rtl(self) -> bool:
        return self.backend in RTL_BACKENDS

    @property
    def verilog_files(self) -> list[FilePath]:
        given = self.verilog or ()
        files = [*given] if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        for file in files:
            require(isinstance(file, str | PathLike), f"--verilog needs a file, not {file!r}")
        return files

    @property
    def scales_pixels(self) -> bool:
        return self.mean is not None or self.std is not None

    def reads(self, graph: FilePath | None, data: Data | None = None) -> dict[str, FilePath]:
        """The files that a command with these options reads, by their role in a message."""
        given = {_flag(name): getattr(self, name) for name in _READ}
        given |= {"the graph": graph, "--data": data}
        given |= {f"--verilog {file}": file for file in self.verilog_files}
        return {role: path for role, path in given.items() if isinstance(path, str | PathLike)}

    def unused(self, assumptions: Collection[str]) -> list[str]:
        """A warning for each option that the backend has no use for, or that is for pictures and
        was not applied. Where one was, an assumption says how and names it."""
        timed, quantized = self.uses_rtl or self.backend == "estimate", self.backend != "reference"
        needs = (
            ("--waves", self.waves, self.uses_rtl),
            ("--stalls", self.stalls is not None, self.uses_rtl),
            ("--verilog", self.verilog, self.uses_rtl),
            ("--trace", self.trace, timed),
            ("--clock", self.clock, timed),
            ("--energy", self.energy is not None, timed),
            ("--dump", self.dump, self.backend != "estimate"),
            ("--weight-bits", self.weight_bits, quantized),
            ("--calibration", self.calibration is not None, quantized),
            ("--keep-float", self.keep_float is not None, quantized),
            ("--no-rewrite", not self.rewrite, quantized),
        )
        idle = [name for name, given, used in needs if given and not used]
        for_pictures = {
            "--mean": self.mean is not None,
            "--std": self.std is not None,
            "--fit": self.fit != FITS[0],
            "--bgr": self.bgr,
        }
        unapplied = [
            name
            for name, given in for_pictures.items()
            if given and not any(name in assumption for assumption in assumptions)
        ]
        return [
            *(f"{name} does nothing with --backend {self.backend}" for name in idle),
            *(f"{name} does nothing, as it applies only to pictures" for name in unapplied),
        ]


def parse_number(option: str, value: object, kind: type[_Number]) -> _Number | None:
    """A plain number from text or from one of numpy's. True, or 1.5 for an int, is refused."""
    try:
        return None if value is None else kind(str(value))
    except ValueError:
        noun = "a whole number" if kind is int else "a number"
        raise InputError(f"{option} must be {noun}, not {value!r}") from None


def parse_sizes(option: str, value: int | ShapeOption, least: int = 1) -> tuple[int, ...]:
    """Whole numbers, written as `1,3,64,64`, `16x16` or `(1, 3)`."""
    items = [value] if isinstance(value, str) or not isinstance(value, Iterable) else value
    text = ",".join(map(str, items))
    words = re.split(r"\s*[,xX\u00d7]\s*|\s+", text.strip("()[] ").removesuffix(","))
    require(
        all(re.fullmatch("[0-9]{1,12}", word) and int(word) >= least for word in words),
        f"{option} needs whole numbers from {least} up, joined by commas or x, not {value!r}",
    )
    return tuple(map(int, words))


def parse_cycles(value: str | Sequence[int] | None) -> range | None:
    """The first and last cycle of `--waves-cycles`, as `A:B` or a pair. Either may be left out."""
    if value is None:
        return None
    text = ":".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    ends = re.fullmatch(r"([0-9]{0,18}):([0-9]{0,18})", re.sub(r"[\s_]|,(?=[0-9]{3})", "", text))
    cycles = ends and range(int(ends[1] or 0), int(ends[2] or 10**18) + 1)
    if not cycles:
        raise InputError(f"--waves-cycles is FIRST:LAST, such as 2000:3000, not {value!r}")
    return cycles


def parse_names(option: str, value: str | Sequence[str] | None) -> tuple[str, ...]:
    """Names joined by commas, or a list of them. `\\,` stands for a comma within a name."""
    if isinstance(value, str):
        value = [name.strip().replace("\\,", ",") for name in re.split(r"(?<!\\),", value)]
    require(
        value is None
        or (isinstance(value, Sequence) and value and all(x and isinstance(x, str) for x in value)),
        f"{option} needs names joined by commas, and none of them empty",
    )
    return tuple(value or ())


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _choose(option: str, value: str, choices: Collection[str]) -> None:
    require(value in choices, f"{option} must be one of {', '.join(choices)}, not {value!r}")
