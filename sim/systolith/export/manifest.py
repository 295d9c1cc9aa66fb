"""What a host must know of a program: in full as JSON, and its tensors' places as a C header."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, is_dataclass
from enum import Enum
from itertools import product
from typing import Any

import numpy as np

from systolith.driver.allocation import aligned
from systolith.driver.program import Placed, Program, Segment
from systolith.export.design import define, guarded
from systolith_hw.registers import IDENTITY, checksum
from systolith_model.graph import Graph, Node, Operator
from systolith_model.operators import Rescale

SCHEMA = 1

Json = dict[str, Any]


def describe(graph: Graph, program: Program, assumptions: Sequence[str]) -> tuple[Json, bytes]:
    """The manifest, and the bytes of the arrays that it refers to."""
    arrays, states, graph = bytearray(), graph.states, graph.with_explicit_state()

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays.extend(bytes(aligned(len(arrays)) - len(arrays)))
            place = {"dtype": value.dtype.name, "shape": list(value.shape), "offset": len(arrays)}
            arrays.extend(value.astype(value.dtype.newbyteorder("<")).tobytes())
            return place
        if is_dataclass(value):
            return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
        if isinstance(value, Mapping):
            return {name: plain(item) for name, item in value.items()}
        if isinstance(value, tuple | list | range):
            return [plain(item) for item in value]
        if isinstance(value, Enum):
            return value.name.lower()
        if isinstance(value, np.dtype | type):
            return np.dtype(value).name
        if isinstance(value, np.generic):
            return plain(value.item())
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    def tensor(name: str) -> Json:
        found = graph.tensors[name]
        return {
            "name": name,
            "shape": list(found.shape),
            "dtype": found.dtype.name,
            "quantization": plain(found.quantization),
        }

    def host_step(node: Node) -> Json:
        return {
            "placement": "host",
            "name": node.name,
            "op": node.operator.kind,
            "parameters": _with_first_names(node.operator, plain(node.operator)),
            "inputs": [tensor(name) for name in node.inputs],
            "outputs": [tensor(node.output)],
        }

    numbers = iter(range(len(program.segments)))
    steps = [
        _segment(next(numbers), step) if isinstance(step, Segment) else host_step(step)
        for step in program.steps
    ]
    read = {*graph.outputs, *(item["name"] for step in steps for item in step["inputs"])}
    manifest = {
        "schema": SCHEMA,
        "graph": graph.name,
        "assumptions": list(assumptions),
        "hardware": {
            "identity": IDENTITY,
            "configuration": checksum(program.config),
            **asdict(program.config),
        },
        "memory_bytes": program.memory_bytes,
        "inputs": [tensor(name) for name in graph.inputs],
        "outputs": [tensor(name) for name in graph.outputs],
        "constants": {
            name: plain(data) for name, data in program.constants.items() if name in read
        },
        "states": plain(states),
        "steps": steps,
    }
    return manifest, bytes(arrays)


def _with_first_names(operator: Operator, parameters: Json) -> Json:
    """Hosts read these keys, so each keeps the name and the place that schema 1 gave it."""
    names = {"weight_amax": "weight_reach", "output_amax": "output_reach"}
    first = {names[key]: value for key, value in parameters.items() if key in names}
    if isinstance(operator, Rescale):
        nested = parameters["requantize"]
        first |= {key: nested[key] for key in ("multiplier", "shift", "double_round")}
        first["output_zero_point"] = nested["zero_point"]
    return parameters | first


def header(manifest: Json) -> str:
    """Tensors are numbered as in the manifest. Their names, which may be anything, stay there."""
    segments = [step for step in manifest["steps"] if step["placement"] == "accelerator"]
    lines = [
        define("MEMORY_BYTES", manifest["memory_bytes"]),
        define("SEGMENTS", len(segments)),
        define("HOST_STEPS", len(manifest["steps"]) - len(segments)),
    ]
    for segment, side in product(segments, ("input", "output")):
        for index, tensor in enumerate(segment[f"{side}s"]):
            name = f"segment_{segment['segment']}_{side}_{index}"
            role = _role(manifest, tensor["name"])
            lines += [
                "",
                f"/* {tensor['dtype']}{tensor['shape']}: {role} */",
                define(f"{name}_address", tensor["address"]),
                define(f"{name}_bytes", tensor["bytes"]),
            ]
    return guarded("program", "Where the tensors of program.bin lie in its memory.", lines)


def _role(manifest: Json, name: str) -> str:
    ends = [
        f"the graph's {side} {index}"
        for side in ("input", "output")
        for index, tensor in enumerate(manifest[f"{side}s"])
        if tensor["name"] == name
    ]
    steps = [
        f"{verb} by step {number}"
        for verb, side in (("written", "outputs"), ("read", "inputs"))
        for number, step in enumerate(manifest["steps"])
        if any(tensor["name"] == name for tensor in step[side])
    ]
    return ", ".join(ends or steps)


def _segment(number: int, segment: Segment) -> Json:
    return {
        "placement": "accelerator",
        "segment": number,
        "layers": [segment.layers[index].name for index in segment.turns],
        "commands": segment.command_address,
        "command_bytes": segment.command_bytes,
        "profile": segment.profile_address,
        "inputs": list(map(_placed, segment.inputs)),
        "outputs": list(map(_placed, segment.outputs)),
    }


def _placed(placed: Placed) -> Json:
    return {
        "name": placed.name,
        "shape": list(placed.type.shape),
        "dtype": placed.type.dtype.name,
        "address": placed.address,
        "bytes": placed.size,
    }
