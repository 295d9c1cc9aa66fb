"""Convolution, dense and pooling, whose attributes must be found from their shapes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from systolith_model.errors import require
from systolith_model.files.attributes import wholes
from systolith_model.formats.network import Value, layers
from systolith_model.formats.network.layers import Window
from systolith_model.formats.network.layout import to_channels_first, to_channels_last
from systolith_model.formats.tvm.function import Function, Operand, Parameter
from systolith_model.graph import Shape
from systolith_model.synthetic import filters

_RULES = ("symmetric", "same", "valid")
_LARGEST_STRIDE = 64


def _data_and_weights(function: Function) -> tuple[Value, Operand]:
    """A residual that is added from the left comes before them among the inputs."""
    if function.result is not None:
        return function.result, function.take()
    operands = function.operands
    index = 0
    while index + 2 < len(operands) and isinstance(after := operands[index + 1], Value):
        if after.data is not None:
            break
        index += 1
    function.start_at(index)
    return function.x, function.take(index)


def _padding(rule: str, size: int, span: int, stride: int) -> tuple[int, int]:
    if rule == "same":
        total = max((-(-size // stride) - 1) * stride + span - size, 0)
        return total // 2, total - total // 2
    return (span // 2, span // 2) if rule == "symmetric" else (0, 0)


def _readings(
    rules: Sequence[str], strides: Sequence[tuple[int, ...]], rank: int
) -> Iterator[tuple[str | tuple[int, ...], tuple[int, ...]]]:
    """Paddings with strides, the likeliest first."""
    small = [stride for stride in strides if max(stride) <= 2]
    for group in (small, strides):
        for rule in rules:
            yield from ((rule, stride) for stride in group)
    for amount in range(1, 9):
        yield from (((amount,) * 2 * rank, stride) for stride in strides)


def _window(
    x: Value, kernel: Shape, stride: Shape, padding: str | Shape, dilation: Shape
) -> Window:
    """`padding` is a rule, or TVM's amounts: those before each axis, then those after."""
    rank = len(kernel)
    require(min(*kernel, *stride, *dilation) > 0, "kernel, stride and dilation must be positive")
    if isinstance(padding, str):
        spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
        pairs = [
            _padding(padding, *sizes) for sizes in zip(x.shape[2:], spans, stride, strict=True)
        ]
        padding = tuple(pair[side] for side in (0, 1) for pair in pairs)
    require(
        len(padding) in (1, rank, 2 * rank), f"the padding {padding} must have {2 * rank} numbers"
    )
    amounts = padding * (2 * rank // len(padding))
    return Window.of(kernel, stride, amounts[:rank], amounts[rank:], dilation)


def _output_size(x: Value, window: Window) -> Shape:
    sizes = (1, *x.shape[2:])[-2:]
    return tuple(
        (n + sum(window.padding[2 * a : 2 * a + 2]) - (k - 1) * d - 1) // s + 1
        for a, (n, k, s, d) in enumerate(
            zip(sizes, window.kernel, window.stride, window.dilation, strict=True)
        )
    )[4 - x.rank :]


def _find_window(
    function: Function,
    x: Value,
    target: Shape,
    kernel: Shape,
    dilation: Shape,
    rules: Sequence[str],
    stride: Shape | None = None,
) -> Window:
    """The padding is assumed; with it, the shapes determine the stride."""
    rank = len(kernel)
    given_padding, given_stride = function.given("padding"), function.given("stride")

    def infer() -> tuple[str | Shape, Shape]:
        strides = [(step,) * rank for step in range(1, _LARGEST_STRIDE)]
        ratios = tuple(max(round(n / m), 1) for n, m in zip(x.shape[2:], target, strict=True))
        strides = [stride] if stride else [*strides, ratios]
        if "stride" in given_stride:
            strides = [given_stride.sizes("stride", rank)]
        readings = _readings(rules, strides, rank)
        if "padding" in given_padding:
            value = given_padding.get("padding")
            chosen = value if value in _RULES else wholes(value, "'padding'")
            readings = ((chosen, step) for step in strides)
        for padding, step in readings:
            if _output_size(x, _window(x, kernel, step, padding, dilation)) == target:
                return padding, step
        raise function.contradiction(x.shape)

    padding, step = function.decide("window", infer)
    function.assume("padding", padding)
    return _window(x, kernel, step, padding, dilation)


def _target_size(function: Function, x: Value, last: bool) -> Shape:
    target = function.target
    require(
        x.rank in (3, 4) and len(target) == x.rank,
        f"{function.operator} cannot take shape {x.shape} to {target}",
    )
    return target[1:-1] if last else target[2:]


def _kernel_layout(function: Function, x: Shape, weights: Shape) -> str:
    """The order of the weights' axes. Only the recorded one, or the sizes, can tell."""
    target = function.target
    recorded = str(function.node.attributes.get("kernel_layout", ""))
    if len(weights) == 3:
        return "WIO" if recorded == "WIO" else "OIW"
    if recorded[:4] in ("OIHW", "HWIO", "HWOI", "OHWI", "IOHW"):
        return recorded[:4]
    if weights[0] == target[1] and x[1] % weights[1] == 0:
        return "OIHW"
    if weights[3] == target[3] and x[3] % weights[2] == 0:
        return "HWIO"
    return "HWOI" if weights[2] == x[3] else "OHWI"


def convolution(function: Function) -> Value:
    x, operand = _data_and_weights(function)
    shape, rank = operand.shape, x.rank - 2
    require(x.rank != 5, layers.THREE_DIMENSIONS)
    require(
        x.rank == len(shape) == len(function.target) and rank in (1, 2),
        f"weights of shape {shape} cannot take shape {x.shape} to {function.target}",
    )
    axes = function.decide("kernel", lambda: _kernel_layout(function, x.shape, shape))
    recorded = str(function.node.attributes.get("data_layout", ""))
    last = recorded in ("NHWC", "NWC") if recorded else not axes.startswith(("OI", "IO"))
    function.session.layout = "NHWC" if last else "NCHW"
    size = _target_size(function, x, last)
    x = to_channels_first(x) if last else x
    stored = function.value(operand, filters(1 / x.magnitude, axes.index("O")))
    weights = stored.array("its weights").transpose([axes.index(a) for a in "OIHW" if a in axes])
    outputs = function.target[-1 if last else 1]
    if len(weights) != outputs and len(weights) == x.shape[1]:
        # A depthwise convolution with a multiplier has its channels first, then the multiplier.
        weights = weights.reshape(-1, 1, *weights.shape[2:])
    dilation = function.assume("dilation", 1).sizes("dilation", rank)
    # Channels-last graphs come from TensorFlow, which pads more at the end than at the start.
    rules = ("same", "valid", "symmetric") if last else ("symmetric", "same", "valid")
    window = _find_window(function, x, size, weights.shape[2:], dilation, rules)
    groups = max(x.shape[1] // weights.shape[1], 1)
    result = layers.convolution(x, weights, None, window, groups)
    return to_channels_last(result) if last else result


def transposed_convolution(function: Function) -> Value:
    x, operand = _data_and_weights(function)
    last = function.is_channels_last(x)
    size = _target_size(function, x, last)
    require(not last and len(operand.shape) == x.rank == 4, "only NCHW images are supported")
    stride = function.decide(
        "stride", lambda: tuple(max(m // n, 1) for n, m in zip(x.shape[2:], size, strict=True))
    )
    down, across = function.assume("stride", stride).sizes("stride", 2)
    gain = math.sqrt(abs(down * across)) / x.magnitude
    weights = function.value(operand, filters(gain, 1)).array("its weights")

    def infer() -> Shape:
        sizes = zip(x.shape[2:], (down, across), weights.shape[2:], size, strict=True)
        rows, columns = ((n - 1) * s + k - m for n, s, k, m in sizes)
        return -(-rows // 2), -(-columns // 2), rows // 2, columns // 2

    padding = function.assume("padding", function.decide("padding", infer)).sizes("padding", 4)
    window = _window(x, weights.shape[2:], (down, across), padding, (1, 1))
    groups = max(function.target[1] // weights.shape[1], 1)
    return layers.transposed_convolution(x, weights, None, window, groups)


def dense(function: Function) -> Value:
    x, operand = _data_and_weights(function)
    require(x.rank and len(operand.shape) in (2, 3), f"its weights have shape {operand.shape}")
    plain = function.operator == "nn_matmul"
    if isinstance(operand, Parameter) and function.session.weights.synthetic:
        shape = (function.target[-1], x.shape[-1])[:: -1 if plain else 1]
        require(
            function.decide("features", lambda: x.shape[-1]) in operand.shape,
            f"weights of shape {operand.shape} do not suit an input of shape {x.shape}",
        )
        operand = replace(operand, shape=shape, stored_shape=shape)
    weights = function.value(operand, filters(1 / x.magnitude, int(plain))).array("its weights")
    if weights.ndim == 3:
        # Packed as [O / n, I, n], with O rounded up.
        weights = weights.swapaxes(1, 2).reshape(-1, weights.shape[1])[: function.target[-1]]
    return layers.dense(x, weights.T if plain else weights, None)


def pool(function: Function) -> Value:
    x, largest = function.x, "max" in function.operator
    last = function.is_channels_last(x)
    size = _target_size(function, x, last)
    x = to_channels_first(x) if last else x
    if "global" in function.operator or "adaptive" in function.operator:
        result = layers.adaptive_pool(x, size, largest)
    else:
        window = _pool_window(function, x, size)
        if largest:
            result = layers.max_pool(x, window)
        else:
            padded = any(window.padding) and function.assume("count_padding", False).flag(
                "count_padding"
            )
            result = layers.average_pool(x, window, padded)
    return to_channels_last(result) if last else result


def _pool_window(function: Function, x: Value, size: Shape) -> Window:
    """Windows that tile the input, or 3 wide where the size stays."""

    def infer() -> tuple[Shape, Shape]:
        pairs = list(zip(x.shape[2:], size, strict=True))
        if x.shape[2:] == size:
            return tuple(min(n, 3) for n in size), (1,) * len(size)
        stride = tuple(n // m if n // (n // m or 1) == m else -(-n // m) for n, m in pairs)
        kernel = tuple(n - m + 1 if s == 1 else s for (n, m), s in zip(pairs, stride, strict=True))
        return kernel, stride

    kernel, stride = function.decide("pool", infer)
    kernel = function.assume("kernel", kernel).sizes("kernel", len(size))
    stride = function.assume("stride", stride).sizes("stride", len(size))
    rules = ("valid", "same") if function.session.layout == "NHWC" else ("valid", "symmetric")
    return _find_window(function, x, size, kernel, (1,) * len(size), (*rules, "same"), stride)
