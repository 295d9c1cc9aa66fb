"""The files that put the accelerator, and a graph compiled for it, into a system of one's own."""

import json
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from systolith.export import design, fusesoc, image, interface, manifest
from systolith.export.graph import graph_model
from systolith.export.model import Model
from systolith.export.self_test import Sample, self_test
from systolith.options import FilePath, Options
from systolith.report.folder import Reads, check, replacing, writing
from systolith.report.ownership import write_index
from systolith.runs.workload import Workload
from systolith_hw.config import Config
from systolith_model.errors import InputError
from systolith_model.execute import execute
from systolith_model.language import require_language_packages

INDEX = "export.json"

_SCHEMA = 1


class Exported(NamedTuple):
    files: dict[str, bytes]
    """By name."""
    warnings: Sequence[str]


def hardware_files(config: Config) -> dict[str, bytes]:
    """By name: the design, and the C that drives it."""
    files = {
        "systolith.v": design.verilog(config).encode(),
        "systolith.toml": design.toml(config).encode(),
        **runtime_files(config),
    }
    return files | {"systolith.core": fusesoc.core(config, files).encode()}


def runtime_files(config: Config) -> dict[str, bytes]:
    return {
        "systolith_registers.h": design.header(config).encode(),
        **_packaged("systolith.h", "systolith.c"),
    }


def model_files(workload: Workload) -> Exported:
    """The workload's graph: its program, and the C that runs it from input to output."""
    # The input leaves a mark on the program only by way of quantization.
    assumptions = workload.assumptions if workload.requantized else workload.graph.assumptions
    model = graph_model(workload.graph, workload.compile())
    warnings = [*workload.warnings, *assumptions, *model.warnings]
    first, golden = workload.sequence[0], workload.quantized
    try:
        values = execute(golden, first)
        sample = Sample([first[x] for x in golden.inputs], [values[x] for x in golden.outputs])
    except InputError as error:
        sample = None
        warnings.append(f"there is no self-test, since its input fails; give --input: {error}")
    return Exported(files_of(model, sample, assumptions), warnings)


def language_files(name: FilePath, context: int | None, options: Options) -> Exported:
    """The same for one step of a language model, from a token to the logits of the next."""
    require_language_packages()
    from systolith.export.language import language_model

    model, sample = language_model(name, context, options)
    return Exported(files_of(model, sample, model.warnings), model.warnings)


def files_of(model: Model, sample: Sample | None, assumptions: Sequence[str]) -> dict[str, bytes]:
    program = model.tables.program
    description, arrays = manifest.describe(model.graph, program, assumptions)
    binary = image.encode(program)
    texts = {
        "manifest.json": json.dumps(description | model.manifest, indent=2, allow_nan=False) + "\n",
        "systolith_program.h": manifest.header(description),
        "systolith_model.h": interface.header(model, tested=sample is not None),
        "systolith_model.c": interface.source(model, image.checksum_of(binary)),
    }
    if sample:
        texts["systolith_self_test.c"] = self_test(model, sample)
    return {
        "program.bin": binary,
        "constants.bin": arrays,
        **{name: text.encode() for name, text in texts.items()},
        **_packaged("systolith_steps.h"),
    }


def _packaged(*names: str) -> dict[str, bytes]:
    return {name: (resources.files(__name__) / "c" / name).read_bytes() for name in names}


def check_folder(folder: Path, reads: Reads) -> None:
    """Refuses before a graph is quantized, where `write` would refuse its program afterwards."""
    names = ["manifest.json", "program.bin", "constants.bin"]
    check(folder, [INDEX, *names, "systolith_model.h", "systolith_model.c"], reads)


def write(folder: Path, files: Mapping[str, bytes], reads: Reads | None = None) -> None:
    """An earlier export's program does not stay beside hardware that it was not compiled with."""
    with replacing(folder, [INDEX], reads) as staging, writing(folder):
        for name, data in files.items():
            (staging / name).write_bytes(data)
        write_index(staging, INDEX, {"schema": _SCHEMA})
