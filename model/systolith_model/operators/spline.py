"""A smooth function as polynomials on even segments, with every rounding defined."""

from dataclasses import dataclass

import numpy as np

from systolith_model.errors import require
from systolith_model.graph import Array, Operator, TensorType
from systolith_model.operators.checks import FLOAT32, operands


@dataclass(frozen=True, eq=False)
class Spline(Operator):
    """The polynomial of segment `round(x * scale + offset)`, or of the nearest that there is.

    Each product and each sum is rounded to float32. `function` names it in reports.
    """

    stackable = True

    scale: float
    offset: float
    coefficients: Array
    """float32: a row for each power of x, from the highest, and a column for each segment."""
    function: str = "spline"
    own: range | None = None
    """The segments that it uses, where several functions share one table."""

    @property
    def segments(self) -> range:
        return self.own or range(self.coefficients.shape[1])

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.function

    def infer(self, *inputs: TensorType) -> TensorType:
        table = self.coefficients
        require(table.ndim == 2 and table.dtype == FLOAT32, "its table is not a float32 matrix")
        return operands(inputs, 1, FLOAT32)[0]

    def execute(self, *inputs: Array) -> Array:
        (x,), (highest, *rest) = inputs, self.coefficients
        with np.errstate(all="ignore"):
            place = np.nan_to_num(x * np.float32(self.scale) + np.float32(self.offset))
            segment = np.rint(place).clip(self.segments[0], self.segments[-1]).astype(np.intp)
            result = highest[segment]
            for row in rest:
                result = result * x + row[segment]
        return np.asarray(result)
