import numpy as np
import pytest

from systolith.driver.lower.rules import RULES
from systolith.driver.lower.views import View
from systolith_model import operators as ops


def read(view, sources):
    """Follows the view's addresses. Every element must be given exactly once."""
    result, times = np.zeros(view.shape, np.int8), np.zeros(view.shape, int)
    for piece in view.pieces:
        for steps in np.ndindex(*(span.size for span in piece.spans)):
            pairs = list(zip(piece.spans, steps, strict=True))
            index = tuple(span.start + k * span.step for span, k in pairs)
            result[index] = sources[piece.source].ravel()[
                piece.offset + sum(s.stride * k for s, k in pairs)
            ]
            times[index] += 1
    assert (times == 1).all()
    return result


def random_operator(rng, shape):
    def pairs(most):
        return tuple(tuple(rng.integers(0, most, 2).tolist()) for _ in shape)

    def sources(size):
        return tuple(np.sort(rng.integers(0, size, rng.integers(1, 7))).tolist())

    begin = tuple(int(rng.integers(size)) for size in shape)
    return [
        (ops.Slice(begin, shape, tuple(rng.integers(1, 4, 4).tolist())), 1),
        (ops.Transpose(tuple(rng.permutation(4).tolist())), 1),
        (ops.Concat(int(rng.integers(4))), 2),
        (ops.Pad(pairs(2), -5), 1),
        (ops.ResizeNearest(sources(shape[1]), sources(shape[2])), 1),
        (ops.Interleave((1, 3)), 3),
    ][rng.integers(6)]


@pytest.mark.parametrize("seed", range(60))
def test_any_chain_of_layout_operators_is_addressing(seed):
    rng = np.random.default_rng(seed)
    value = rng.integers(-128, 128, (2, 3, 4, 3), np.int8)
    sources, view = {"x": value}, View.of("x", value.shape)

    def constant(filling):
        sources[name := f"constant {len(sources)}"] = np.full(999, filling)
        return View.of(name, (999,))

    for _ in range(4):
        operator, inputs = random_operator(rng, value.shape)
        value = operator.execute(*[value] * inputs)
        view = dict(RULES)[type(operator)].view(operator, [view] * inputs, value.shape, constant)
    np.testing.assert_array_equal(read(view, sources), value)


def test_doubling_an_image_takes_four_pieces():
    twice = tuple(index // 2 for index in range(200))
    view = View.of("x", (1, 100, 100, 8)).gathered(1, twice).gathered(2, twice)
    assert len(view.pieces) == 4


def test_a_reshape_is_addressing_unless_it_joins_axes_with_gaps():
    value = np.arange(128, dtype=np.int8).reshape(1, 4, 4, 8)
    view = View.of("x", value.shape)
    assert view.taken(1, 1, 1, 2).reshaped((64,)) == View.of("x", (64,), offset=32)
    assert view.taken(3, 0, 1, 4).reshaped((1, 64)) is None
    split = view.taken(3, 2, 1, 6).reshaped((16, 1, 2, 3))
    np.testing.assert_array_equal(read(split, {"x": value}), value[..., 2:].reshape(16, 1, 2, 3))
