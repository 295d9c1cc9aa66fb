"""What follows a detector: the decoding of its boxes, and non-maximum suppression."""

import numpy as np

from systolith.export.c_text import literal, loops
from systolith.export.steps.step import Step
from systolith_model import operators as ops
from systolith_model.operators.elementwise import sigmoid


def yolo_decode(operator: ops.YoloDecode, step: Step) -> str:
    batch, height, width, _ = step.inputs[0].shape
    count, cells, fields = len(operator.anchors), height * width, step.output.shape[2]
    x = step.inputs[0].reshaped(batch, cells, count, fields)
    y = step.output.reshaped(batch, count, cells, fields)
    grid, anchors = (
        step.tables.add(values.reshape(-1, 2), np.result_type(values, np.float32))
        for values in (operator.grid, operator.anchors)
    )
    share, stride = step.curve(sigmoid, "logistic(a)", "a"), literal(operator.stride, grid.dtype)
    center = f"({share} + {grid.at('cell', 'k')}) * {stride}"
    size = f"{step.curve(np.exp, 'expf(a)', 'a')} * {anchors.at('anchor', 'k - 2')}"
    return loops(
        {"n": batch, "anchor": count, "cell": cells, "k": fields},
        f"const float a = {x.at('n', 'cell', 'anchor', 'k')};",
        y.set(f"k < 2 ? {center} : k < 4 ? {size} : {share}", "n", "anchor", "cell", "k"),
    )


def decode_boxes(operator: ops.DecodeBoxes, step: Step) -> str:
    (offsets, anchors), y, step.exact = step.inputs, step.output, False
    scales, size = step.tables.add(operator.scales, float), anchors.at("n", "k + 2")
    move, growth = (f"{offsets.at('n', k)} / {scales.at(k)}" for k in ("k", "k + 2"))
    return loops(
        {"n": y.shape[0], "k": 2},
        f"const float center = (float)({move} * {size} + {anchors.at('n', 'k')});",
        f"const float half = (float)(exp({growth}) / 2 * {size});",
        y.set("center - half", "n", "k"),
        y.set("center + half", "n", "k + 2"),
    )


def suppress(operator: ops.NonMaxSuppression, step: Step) -> str:
    """A box that has left the contest has NaN in `left`. Each one that survives is inserted among
    the output's groups of rows, best first."""
    (corners, scores), y = step.inputs, step.output
    (boxes, classes), ranks, groups = scores.shape, operator.classes_per_box, operator.detections
    y, per_class = y.reshaped(groups, ranks, 7), bool(operator.per_class)
    first, count = ("pass", 1) if per_class else ("0", classes)
    return f"""static float left[{boxes}], own[{count}];
        long found = 0;
        memset({y.name}, 0, {y.bytes});
        for (long pass = 0; pass < {classes if per_class else 1}; pass++) {{
        for (long n = 0; n < {boxes}; n++) {{
        float top = -INFINITY;
        {loops({"k": count}, f"top = larger(top, {scores.at('n', f'{first} + k')});")}
        left[n] = top >= {literal(operator.score_threshold)} ? top : NAN;
        }}
        for (long kept = 0; kept < {operator.per_class or groups}; kept++) {{
        const long best = best_of(left, {boxes});
        if (best < 0) break;
        const float *box = &{corners.at("best", "0")}, score = left[best];
        left[best] = NAN;
        for (long n = 0; n < {boxes}; n++) {{
        if (left[n] != left[n]) continue;
        const float overlap = overlap_of(box, &{corners.at("n", "0")});
        if (overlap > {literal(operator.overlap_threshold)}) left[n] = NAN;
        }}
        long at = found;
        while (at > 0 && {y.at("at - 1", "0", "5")} < score) at--;
        if (at == {groups}) break;
        if (found < {groups}) found++;
        float *row = &{y.at("at", "0", "0")};
        memmove(row + {7 * ranks}, row, (size_t)(found - at - 1) * {28 * ranks});
        memcpy(own, &{scores.at("best", first)}, sizeof own);
        for (long rank = 0; rank < {min(ranks, count)}; rank++, row += 7) {{
        const long label = (long)most(best_of(own, {count}), 0);
        memcpy(row, box, 16);
        row[4] = (float)({first} + label), row[5] = own[label], row[6] = rank == 0;
        own[label] = NAN;
        }}
        }}
        }}"""
