"""The options that commands share. Their names are the fields of `Options`."""

import copy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
from click import Option
from click.core import ParameterSource

from systolith.options import BACKENDS, FITS, WEIGHT_BITS


def _pairs(bare_name: str | None) -> Callable[[click.Context, click.Parameter, Any], Any]:
    """Reads a repeated NAME=VALUE. A value without a name gets `bare_name`, if there is one."""

    def read(context: click.Context, option: click.Parameter, items: Sequence[str]) -> Any:
        pairs = {}
        for item in items:
            name, _, value = item.partition("=") if "=" in item else (bare_name, "", item)
            if name is None:
                raise click.BadParameter(f"{item!r} is not NAME=VALUE")
            pairs[name.strip()] = value
        return pairs

    return read


def _folder(text: str | Path) -> Path:
    """`Path` would take the empty text of an unset shell variable for the current folder."""
    if text == "":
        raise ValueError("it is empty; it needs a folder")
    return Path(text)


def out_option(default: Path | str) -> Option:
    """`default` is a folder, or says in words which one the command chooses."""
    return Option(
        ["--out"],
        metavar="DIR",
        type=_folder,
        default=default if isinstance(default, Path) else None,
        help=f"The folder for the results.  [default: {default}]",
    )


def _value(name: str, metavar: str, help: str, **settings: Any) -> Option:
    return Option([name], metavar=metavar, help=help, show_default=True, **settings)


def _choice(name: str, choices: Sequence[str], help: str, default: str | None = None) -> Option:
    return Option([name], type=click.Choice(choices), help=help, default=default, show_default=True)


def _flag(name: str, help: str) -> Option:
    return Option([name], is_flag=True, help=help)


GRAPH = (
    _value("--weights", "FILE", "MXNet or TVM .params, MindSpore .ckpt, .npz or .safetensors."),
    _value(
        "--input-shape",
        "[NAME=]1,3,64,64",
        "Where the graph has none, or to resize a convolutional graph.",
        multiple=True,
        callback=_pairs(""),
    ),
    _value(
        "--set",
        "NAME=VALUE",
        "A template's placeholder, or an attribute that the format does not record.",
        multiple=True,
        callback=_pairs(None),
    ),
    _value("--set-file", "FILE", "The same, as a JSON object."),
    _value("--outputs", "NAME,...", "End the graph at these tensors."),
    _flag("--strict", "Refuse a graph that would need a repair."),
)
INPUT = (
    _value("--input", "FILE", ".npy, .npz keyed by input name, or a picture.  [default: seeded]"),
    _value("--seed", "N", "Of synthetic weights and inputs.", type=int, default=0),
    _choice("--fit", FITS, "How a picture gets the input's shape.", FITS[0]),
    _value("--mean", "R,G,B", "A pixel becomes (pixel / 255 - mean) / std."),
    _value("--std", "R,G,B", "See --mean."),
    _flag("--bgr", "The graph takes a picture's blue channel first."),
)
QUANTIZATION = (
    _choice("--weight-bits", WEIGHT_BITS, "[default: as in the file, and 4 for a float graph]"),
    _value(
        "--calibration",
        "FILE",
        ".npy or .npz (key `inputs`) with samples along the first axis, or a folder of pictures.",
    ),
    _value("--error-budget", "ERROR", "The error that --weight-bits auto may add.", type=float),
    _value("--keep-float", "NAME,...", "Leave these nodes unquantized, on the host."),
    Option(
        ["--rewrite/--no-rewrite"],
        default=True,
        help="Fold a 2x resize into the convolution after it, in a float graph.  [default: on]",
    ),
)
ID_BITS = _value("--id-bits", "N", "The width of its ID ports.  [default: 0, for none]", type=int)
BUS = (
    _value("--bus-bits", "32|64|128", "The width of the AXI4 master.  [default: 128]", type=int),
    ID_BITS,
)
ARRAY = (
    _value("--array", "16x16", "Rows x columns."),
    _value("--config", "NAME|FILE", "small, oblong, tall, narrow, default, or a TOML file."),
    *BUS,
)
HARDWARE = (
    *ARRAY,
    _value("--memory", "sram|dram|BYTES,LATENCY", "Bytes a cycle, and cycles.", default="sram"),
)
BACKEND = _choice("--backend", BACKENDS, "What runs the graph.", BACKENDS[0])
ENERGY = _value("--energy", "FILE", "TOML: the picojoules of each kind of event.")
OUT = out_option("systolith-out/<the graph's name>")
VERILOG = _value(
    "--verilog",
    "FILE",
    "Your own design, in place of the generated one. Repeatable.",
    multiple=True,
)
WAVES_CYCLES = _value("--waves-cycles", "A:B", "Save the waves of these cycles only.")
SIMULATION = (
    BACKEND,
    VERILOG,
    _value("--stalls", "SEED", "Stall the bus at random.", type=int),
    _value("--clock", "MHZ", "Also give milliseconds and inferences a second.", type=float),
    ENERGY,
    _flag("--dump", "Also save every layer's tensors, in tensors.npz."),
    _flag("--waves", "Also save waves.fst, and a layout for GTKWave."),
    WAVES_CYCLES,
    _value("--waves-layer", "NAME", "Save the waves of this layer only."),
    _flag("--trace", "Also save trace.json, for Perfetto."),
    _value("--save-tflite", "FILE", "Also save the integer graph, for tflite-micro."),
    OUT,
)
WORKERS = (
    _value("--jobs", "N", "Local processes.  [default: one for each core]", type=click.IntRange(1)),
    _value("--scheduler", "ADDRESS", "Of a Dask cluster that does the work."),
)
RUN = (*GRAPH, *INPUT, *QUANTIZATION, *HARDWARE, *SIMULATION)


def hidden(option: Option) -> Option:
    """A copy that `--help` leaves out, for a command that takes it only to say that it is idle."""
    option = copy.copy(option)
    option.hidden = True
    return option


def is_given(option: Option) -> bool:
    source = click.get_current_context().get_parameter_source(str(option.name))
    return source is not ParameterSource.DEFAULT


def takes(*shared: Option) -> Callable[[click.Command], click.Command]:
    """Gives a command these options after its own."""

    def extend(command: click.Command) -> click.Command:
        command.params += shared
        return command

    return extend
