"""A float transformer that classifies a sequence: two blocks of causal attention and GELU."""

import math
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

TOKENS, FEATURES, WIDTH, HEADS, CLASSES = 16, 12, 32, 2, 10


def onnx_transformer() -> bytes:
    random = np.random.RandomState(5)
    nodes: list[NodeProto] = []
    constants = {
        "positions": (random.randint(-50, 51, (TOKENS, WIDTH)) / 100).astype(np.float32),
        "mask": np.triu(np.full((TOKENS, TOKENS), -np.inf, np.float32), 1),
        "temperature": np.array(math.sqrt(HEADS / WIDTH), np.float32),
        "split": np.array([1, TOKENS, HEADS, WIDTH // HEADS], np.int64),
        "joined": np.array([1, TOKENS, WIDTH], np.int64),
        "tokens": np.array([1], np.int64),
    }

    def add(kind: str, name: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def linear(name: str, x: str, depth: int, outputs: int) -> str:
        weights = random.randint(-127, 128, (depth, outputs)) * (1.7 / 127 / math.sqrt(depth))
        constants[f"{name}.weight"] = weights.astype(np.float32)
        constants[f"{name}.bias"] = (random.randint(-10, 11, outputs) / 100).astype(np.float32)
        return add("Add", f"{name}.add", add("MatMul", name, x, f"{name}.weight"), f"{name}.bias")

    def norm(name: str, x: str) -> str:
        constants[f"{name}.scale"] = (random.randint(80, 121, WIDTH) / 100).astype(np.float32)
        constants[f"{name}.bias"] = (random.randint(-10, 11, WIDTH) / 100).astype(np.float32)
        return add("LayerNormalization", name, x, f"{name}.scale", f"{name}.bias")

    def heads(name: str, x: str, order: list[int]) -> str:
        split = add("Reshape", f"{name}.split", linear(name, x, WIDTH, WIDTH), "split")
        return add("Transpose", f"{name}.heads", split, perm=order)

    def attention(name: str, x: str) -> str:
        queries, values = (heads(f"{name}.{part}", x, [0, 2, 1, 3]) for part in ("query", "value"))
        scores = add("MatMul", f"{name}.scores", queries, heads(f"{name}.key", x, [0, 2, 3, 1]))
        scaled = add("Mul", f"{name}.scaled", scores, "temperature")
        weights = add("Softmax", f"{name}.softmax", add("Add", f"{name}.masked", scaled, "mask"))
        mixed = add("MatMul", f"{name}.mix", weights, values)
        by_token = add("Transpose", f"{name}.by_token", mixed, perm=[0, 2, 1, 3])
        return linear(
            f"{name}.out", add("Reshape", f"{name}.join", by_token, "joined"), WIDTH, WIDTH
        )

    x = add("Add", "embedded", linear("embedding", "sequence", FEATURES, WIDTH), "positions")
    for block in ("block0", "block1"):
        x = add("Add", f"{block}.attended", x, attention(block, norm(f"{block}.norm0", x)))
        wide = linear(f"{block}.up", norm(f"{block}.norm1", x), WIDTH, 2 * WIDTH)
        narrow = linear(f"{block}.down", add("Gelu", f"{block}.gelu", wide), 2 * WIDTH, WIDTH)
        x = add("Add", f"{block}.sum", x, narrow)
    x = linear(
        "logits", add("ReduceMean", "pool", norm("norm", x), "tokens", keepdims=0), WIDTH, CLASSES
    )
    graph = helper.make_graph(
        nodes,
        "onnx_transformer",
        [helper.make_tensor_value_info("sequence", TensorProto.FLOAT, [1, TOKENS, FEATURES])],
        [helper.make_tensor_value_info(x, TensorProto.FLOAT, [1, CLASSES])],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    return bytes(model.SerializeToString())
