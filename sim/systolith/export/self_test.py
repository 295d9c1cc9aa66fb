"""systolith_self_test.c: one input, and the outputs that the golden model makes of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from systolith.export.c_text import (
    Buffer,
    block,
    c_type,
    definition,
    indented,
    is_real,
    literal,
    loops,
)
from systolith.export.interface import c_file
from systolith.export.model import Model
from systolith_model.graph import Array

TOLERANCE = 1 / 64
"""For an output that is not exact, as a share of its largest magnitude. It allows for a last bit
that a later quantization makes into a whole step."""

_SELF_TEST = """\
systolith_result systolith_model_self_test(const systolith_program *program) {
    systolith_result result = systolith_model_reset(program);
    if (result != SYSTOLITH_OK) return result;
    result =
        systolith_model_run(program, systolith_model_test_inputs, systolith_model_test_outputs);
    systolith_model_reset(program);
    return result == SYSTOLITH_OK ? systolith_model_check() : result;
}"""


class Sample(NamedTuple):
    inputs: Sequence[Array]
    outputs: Sequence[Array]


def self_test(model: Model, sample: Sample) -> str:
    inputs, outputs = dict(enumerate(sample.inputs)), dict(enumerate(sample.outputs))
    given, room = ", ".join(f"input_{k}" for k in inputs), ", ".join(f"output_{k}" for k in outputs)
    parts = [
        *(definition(f"input_{k}", x) for k, x in inputs.items()),
        *(definition(f"expected_{k}", x) for k, x in outputs.items()),
        *(f"static {c_type(x.dtype)} output_{k}[{x.size}];" for k, x in outputs.items()),
        f"const void *const systolith_model_test_inputs[] = {{{given or 'NULL'}}};\n"
        f"void *const systolith_model_test_outputs[] = {{{room}}};",
        block(
            "systolith_result systolith_model_check(void)",
            *(_compare(k, x, model.outputs[k].exact) for k, x in outputs.items()),
            "return SYSTOLITH_OK;",
        ),
    ]
    return c_file("The model's self-test.", *map(indented, parts), _SELF_TEST)


def _compare(index: int, golden: Array, exact: bool) -> str:
    """By value where there is a NaN, since processors differ in its bits."""
    found, expected = (
        Buffer(f"{name}_{index}", (golden.size,), golden.dtype) for name in ("output", "expected")
    )
    values = golden.astype(float)
    if exact and not np.isnan(values).any():
        return (
            f"if (memcmp({found.name}, {expected.name}, {found.bytes})) return SYSTOLITH_MISMATCH;"
        )
    gap = 0 if exact else TOLERANCE * np.abs(values[np.isfinite(values)]).max(initial=0)
    gap = gap if is_real(golden.dtype) else np.ceil(gap)
    near = f"a == b || (a != a && b != b) || fabs(a - b) <= {literal(gap, float)}"
    return loops(
        {"i": golden.size},
        f"const double a = (double){found.get('i')}, b = (double){expected.get('i')};",
        f"if (!({near})) return SYSTOLITH_MISMATCH;",
    )
