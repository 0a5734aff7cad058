"""JAX's operations that only move values, as ONNX nodes. Each rule takes the graph, an equation and its operands."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from cue_jax.exporters.onnx.graph import Graph, Operand, integers

Rule = Callable[..., Any]


def reshaped(graph: Graph, operand: Operand, shape: Sequence[Any], wanted: Sequence[Any]) -> Operand:
    return operand if tuple(shape) == tuple(wanted) else graph.node("Reshape", operand, graph.sizes(wanted))


def transposed(graph: Graph, operand: Operand, order: Sequence[int]) -> Operand:
    order = list(map(int, order))
    return operand if order == sorted(order) else graph.node("Transpose", operand, perm=order)


def _spread(
    graph: Graph, operand: Operand, shape: Sequence[Any], axes: Sequence[int], wanted: Sequence[Any]
) -> Operand:
    """The operand's axes become `axes` of the wanted shape, and it repeats along the others."""
    added = [own for own in range(len(wanted)) if own not in axes]
    aligned = graph.node("Unsqueeze", operand, integers(added)) if added else operand
    repeats = [size for axis, size in enumerate(wanted) if axis in added or size != shape[axes.index(axis)]]
    result = aligned if all(own == 1 for own in repeats) else graph.node("Expand", aligned, graph.sizes(wanted))
    # ONNX adds leading axes by itself.
    source = operand if added == list(range(len(added))) else aligned
    if isinstance(result, str) and result is not source:
        graph.unbroadcast[result] = source
    return result


def _broadcast(graph: Graph, equation: Any, operand: Operand) -> Operand:
    axes = tuple(equation.params["broadcast_dimensions"])
    return _spread(graph, operand, equation.invars[0].aval.shape, axes, equation.outvars[0].aval.shape)


def _reshape(graph: Graph, equation: Any, operand: Operand) -> Operand:
    operand = transposed(graph, operand, equation.params.get("dimensions") or ())
    return graph.node("Reshape", operand, graph.sizes(equation.outvars[0].aval.shape))


def _size(graph: Graph, size: Any, dtype: Any) -> str:
    return graph.cast(graph.node("Squeeze", graph.sizes([size])), dtype)


def _iota(graph: Graph, equation: Any) -> Operand:
    result, axis = equation.outvars[0].aval, equation.params["dimension"]
    counted = graph.node("Range", integers(0), _size(graph, result.shape[axis], np.int64), integers(1))
    return _spread(graph, graph.cast(counted, result.dtype), [result.shape[axis]], [axis], result.shape)


def _slice(graph: Graph, equation: Any, operand: Operand) -> str:
    starts, ends, steps = (equation.params[name] for name in ("start_indices", "limit_indices", "strides"))
    axes, steps = integers(range(len(starts))), integers(steps or [1] * len(starts))
    return graph.node("Slice", operand, graph.sizes(starts), graph.sizes(ends), axes, steps)


def _split(graph: Graph, equation: Any, operand: Operand) -> list[str]:
    sizes = equation.params["sizes"]
    return graph.nodes("Split", len(sizes), operand, graph.sizes(sizes), axis=int(equation.params["axis"]))


def _stack(graph: Graph, equation: Any, *operands: Operand) -> str:
    axis = equation.params["axis"]
    return graph.node("Concat", *(graph.node("Unsqueeze", own, integers([axis])) for own in operands), axis=axis)


def _pad(graph: Graph, equation: Any, operand: Operand, filler: Operand) -> str:
    before, after, between = zip(*equation.params["padding_config"], strict=True)
    if any(between):
        raise NotImplementedError("padding between elements")
    return graph.node("Pad", operand, graph.sizes(before + after), filler)


def _sort(graph: Graph, equation: Any, keys: Operand, *others: Operand) -> list[str]:
    """TopK is stable, as JAX's sort is."""
    if equation.params["num_keys"] > 1:
        raise NotImplementedError("a sort by several keys")
    axis = equation.params["dimension"]
    count = graph.sizes([equation.invars[0].aval.shape[axis]])
    ordered, order = graph.nodes("TopK", 2, keys, count, axis=axis, largest=0)
    return [ordered, *(graph.node("GatherElements", own, order, axis=axis) for own in others)]


def _gather(graph: Graph, equation: Any, operand: Operand, indices: Operand) -> Operand:
    """For what `take`, `take_along_axis` and indexing by arrays give. ONNX Runtime refuses an index out of range."""
    numbers, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    shape, result = equation.invars[0].aval.shape, equation.outvars[0].aval.shape
    *places, _ = equation.invars[1].aval.shape
    shared, picked = numbers.operand_batching_dims, numbers.start_index_map
    whole = [axis for axis in range(len(shape)) if axis not in (*shared, *picked)]
    indices = graph.cast(indices, np.int64)
    if not places:  # A slice, which JAX writes this way when a size is symbolic.
        ends = graph.node("Add", indices, graph.sizes([sizes[own] for own in picked]))
        return reshaped(graph, graph.node("Slice", operand, indices, ends, integers(picked)), sizes, result)
    if sorted(picked) != sorted(numbers.collapsed_slice_dims) or any(sizes[own] != shape[own] for own in whole):
        raise NotImplementedError("a gather of slices")
    if equation.params["mode"] == jax.lax.GatherScatterMode.CLIP:
        indices = graph.node(
            "Min", graph.node("Max", indices, integers(0)), graph.sizes([shape[own] - 1 for own in picked])
        )
    leading = numbers.start_indices_batching_dims
    order = [*leading, *(axis for axis in range(len(places)) if axis not in leading)]
    operand, indices = (
        transposed(graph, operand, [*shared, *picked, *whole]),
        transposed(graph, indices, [*order, len(places)]),
    )
    gathered = graph.node("GatherND", operand, indices, batch_dims=len(shared))
    of_places = [axis for axis in range(len(result)) if axis not in numbers.offset_dims]
    return transposed(graph, gathered, np.argsort([*(of_places[own] for own in order), *numbers.offset_dims]).tolist())


PRIMITIVES: dict[str, Rule] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda graph, equation, *parts: graph.node("Concat", *parts, axis=equation.params["dimension"]),
    "dim_as_value": lambda graph, equation: _size(graph, equation.params["dim"], equation.outvars[0].aval.dtype),
    "gather": _gather,
    "iota": _iota,
    "pad": _pad,
    "reshape": _reshape,
    "slice": _slice,
    "sort": _sort,
    "split": _split,
    "squeeze": lambda graph, equation, operand: graph.node("Squeeze", operand, integers(equation.params["dimensions"])),
    "stack": _stack,
    "transpose": lambda graph, equation, operand: transposed(graph, operand, equation.params["permutation"]),
}
