"""Pure functions from graph to graph that keep every bit of the outputs."""

from functools import partial

from systolith_model.graph import Graph
from systolith_model.passes import expand, fuse, signs, simplify, tables
from systolith_model.passes.layout import choose_layouts
from systolith_model.passes.rewriting import Rule, apply_rule, apply_rules, drop_dead_nodes
from systolith_model.passes.shuffles import absorb_shuffles
from systolith_model.passes.verify import verify_lowered

__all__ = ["lower", "verify_lowered"]

_JOINING: tuple[Rule, ...] = (
    simplify.slice_before_reversing,
    simplify.skip_leading_axes,
    signs.sign_operands,
    signs.move_as_int8,
    signs.pool_as_int8,
    signs.cancel_recentering,
    expand.matmul_to_fully_connected,
    expand.divide_pool_in_float,
    fuse.fuse_add,
    fuse.fuse_into_layer,
    fuse.fuse_padding,
    tables.merge_lookups,
    fuse.fuse_affine,
)


def lower(graph: Graph, *, savable: bool = False) -> Graph:
    """Readies an integer graph for the driver, in the form that `verify_lowered` states.

    A name means one tensor: any name that both graphs have holds the same type and values in both,
    for every input. A layer that absorbs a rescale or a clamp takes the name of that node's output,
    and a tensor that equals none of `graph`, such as uint8 moved to int8, gets a name that `graph`
    does not have. So the lowered graph can be checked against `graph` name by name.

    A `savable` graph may still be written as TFLite, and must be lowered again for the driver.
    """
    join = partial(simplify.simplify, rules=_JOINING, taken=graph.tensors)
    joined = join(drop_dead_nodes(graph.with_explicit_state()))
    # After the products that can be layers have become those, which keep their zero points.
    joined = join(apply_rule(joined, expand.remove_zero_points, graph.tensors))
    joined = choose_layouts(joined, join, graph.tensors, exact=True)
    joined = join(absorb_shuffles(joined, graph.tensors))
    if not savable:
        joined = apply_rules(joined, [tables.tabulate_channels], graph.tensors)
        joined = join(apply_rule(joined, expand.gather_by_slices, graph.tensors))
    # Last, so that each phase inherits the rescale and the clamp that have joined the layer.
    lowered = apply_rule(joined, expand.split_transpose_conv, graph.tensors)
    verify_lowered(lowered)
    return lowered.with_implicit_state([state.initial for state in graph.states])
