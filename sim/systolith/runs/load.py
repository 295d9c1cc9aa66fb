"""Reads a graph file with the user's weights, settings, shapes and inputs."""

from collections.abc import Mapping, Sequence
from os import PathLike
from os.path import isdir
from pathlib import Path

from systolith.options import Options, parse_names, parse_sizes
from systolith.runs import inputs
from systolith_model.errors import InputError, blame, require
from systolith_model.files import read_bytes
from systolith_model.files.foreign import EXPORT_FROM_PYTORCH
from systolith_model.files.hub import GRAPH_SUFFIXES, local_path, only
from systolith_model.formats import ReadOptions, read_graph
from systolith_model.formats.source import Source
from systolith_model.graph import Array, Graph, Shape
from systolith_model.language import names_language_model

_MODEL_FOLDER = (
    "it is a folder, not a file; give the graph file in it, or if it is a language model, give it "
    "to `systolith generate`"
)


def graph_path(graph: object) -> Path:
    """From Python, a model itself is often given in place of its file."""
    if isinstance(graph, str | PathLike):
        path = local_path(graph, lambda files: only(files, *GRAPH_SUFFIXES))
        if isdir(path) and names_language_model(path):
            raise InputError(_MODEL_FOLDER, file=str(graph))
        return path
    if any(kind.__module__.partition(".")[0] == "torch" for kind in type(graph).__mro__):
        raise InputError(f"the graph is a PyTorch module, not a file; {EXPORT_FROM_PYTORCH}")
    raise InputError(f"the graph must be the path of a file, not a {type(graph).__name__}")


def load_with_inputs(path: Path, options: Options) -> tuple[Graph, dict[str, Array], list[str]]:
    """The graph, the values for one run of it, and what was assumed to make those."""
    given = None if options.input is None else inputs.load(options.input, "--input")
    choices = given.shape_choices(stacked=False) if given else []
    if not choices and options.calibration is not None:
        choices = inputs.load(options.calibration, "--calibration").shape_choices(stacked=True)
    graph = load_graph(path, options, choices)
    return graph, *inputs.inputs_for(graph, given, options)


def load_graph(path: Path, options: Options, choices: Sequence[Mapping[str, Shape]]) -> Graph:
    """`choices` are the shapes that the user's data may stand for. They count only where the graph
    has none of its own, and the first with as many axes as its inputs is taken."""
    attempts: list[Graph | InputError] = []
    for shapes in choices or [{}]:
        try:
            graph = _read(path, options, shapes)
        except InputError as error:
            attempts.append(error)
            continue
        own = {name: graph.tensors[name].shape for name in graph.inputs}
        if all(len(shapes.get(x, shapes.get("", own[x]))) == len(own[x]) for x in own):
            return graph
        attempts.append(graph)
    if isinstance(attempts[0], InputError):
        raise attempts[0]
    return attempts[0]


def _read(path: Path, options: Options, data_shapes: Mapping[str, Shape]) -> Graph:
    chosen = ReadOptions(
        weights=None if options.weights is None else Path(options.weights),
        input_shapes=given_shapes(options),
        settings=_settings(options),
        seed=options.seed,
        strict=options.strict,
        data_shapes=data_shapes,
        outputs=parse_names("--outputs", options.outputs),
    )
    try:
        return read_graph(path, chosen)
    except InputError as error:
        if options.set_file is not None and error.file == str(path):
            error.cause += f" (read with the values in {options.set_file})"
        raise


def given_shapes(options: Options) -> dict[str, Shape]:
    shapes = options.input_shape
    if shapes is None:
        return {}
    named = shapes if isinstance(shapes, Mapping) else {"": shapes}
    return {name: parse_sizes("--input-shape", shape) for name, shape in named.items()}


def _settings(options: Options) -> dict[str, object]:
    """`--set` overrides `--set-file`."""
    if options.set_file is None:
        return dict(options.set)
    path = Path(options.set_file)
    with blame(file=str(path)):
        document = Source(path, read_bytes(path)).document
        require(isinstance(document, dict), "it is not a JSON object of names and values")
    return {**document, **options.set}
