"""JAX's primitive operations as ONNX nodes.

A rule takes the graph, an equation of a jaxpr and its operands. It adds nodes, and returns the result, or a list of
several. The tables at the end name the rule of each primitive.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn
from numpy.typing import DTypeLike

from cue_jax.exporters.onnx.graph import Graph, Operand, Size, integers

Rule = Callable[..., Any]


def _input(equation: JaxprEqn, index: int = 0) -> ShapedArray:
    """The shape and dtype of an operand."""
    return cast(ShapedArray, equation.invars[index].aval)


def _output(equation: JaxprEqn) -> ShapedArray:
    """The shape and dtype of the first result."""
    return cast(ShapedArray, equation.outvars[0].aval)


# Shapes and indexing.


def _reshaped(graph: Graph, operand: Operand, shape: Sequence[Size], wanted: Sequence[Size]) -> Operand:
    return operand if tuple(shape) == tuple(wanted) else graph.node("Reshape", operand, graph.sizes(wanted))


def _transposed(graph: Graph, operand: Operand, order: Sequence[int]) -> Operand:
    order = list(map(int, order))
    return operand if order == sorted(order) else graph.node("Transpose", operand, perm=order)


def _expanded(
    graph: Graph, operand: Operand, shape: Sequence[Size], axes: Sequence[int], wanted: Sequence[Size]
) -> Operand:
    """The operand in the wanted shape: its axes become `axes`, and it repeats along the others."""
    added = _other_axes(len(wanted), axes)
    aligned = graph.node("Unsqueeze", operand, integers(added)) if added else operand
    repeats = [size for axis, size in enumerate(wanted) if axis in added or size != shape[axes.index(axis)]]
    result = aligned if all(size == 1 for size in repeats) else graph.node("Expand", aligned, graph.sizes(wanted))
    # ONNX adds leading axes by itself.
    source = operand if added == list(range(len(added))) else aligned
    if isinstance(result, str) and result is not source:
        graph.unbroadcast[result] = source
    return result


def _as_scalar(graph: Graph, size: Size, dtype: DTypeLike) -> str:
    return graph.cast(graph.node("Squeeze", graph.sizes([size])), dtype)


def _broadcast_in_dim(graph: Graph, equation: JaxprEqn, operand: Operand) -> Operand:
    axes = tuple(equation.params["broadcast_dimensions"])
    return _expanded(graph, operand, _input(equation).shape, axes, _output(equation).shape)


def _reshape(graph: Graph, equation: JaxprEqn, operand: Operand) -> Operand:
    operand = _transposed(graph, operand, equation.params.get("dimensions") or ())
    return graph.node("Reshape", operand, graph.sizes(_output(equation).shape))


def _iota(graph: Graph, equation: JaxprEqn) -> Operand:
    result = _output(equation)
    axis = equation.params["dimension"]
    size = result.shape[axis]
    counted = graph.node("Range", integers(0), _as_scalar(graph, size, np.int64), integers(1))
    return _expanded(graph, graph.cast(counted, result.dtype), [size], [axis], result.shape)


def _slice(graph: Graph, equation: JaxprEqn, operand: Operand) -> str:
    rank = _input(equation).ndim
    starts = graph.sizes(equation.params["start_indices"])
    ends = graph.sizes(equation.params["limit_indices"])
    strides = integers(equation.params["strides"] or [1] * rank)
    return graph.node("Slice", operand, starts, ends, integers(range(rank)), strides)


def _split(graph: Graph, equation: JaxprEqn, operand: Operand) -> list[str]:
    sizes = equation.params["sizes"]
    return graph.nodes("Split", len(sizes), operand, graph.sizes(sizes), axis=int(equation.params["axis"]))


def _stack(graph: Graph, equation: JaxprEqn, *operands: Operand) -> str:
    axis = equation.params["axis"]
    parts = [graph.node("Unsqueeze", operand, integers([axis])) for operand in operands]
    return graph.node("Concat", *parts, axis=axis)


def _pad(graph: Graph, equation: JaxprEqn, operand: Operand, filler: Operand) -> str:
    before, after, between = zip(*equation.params["padding_config"], strict=True)
    if any(between):
        raise NotImplementedError("padding between elements")
    return graph.node("Pad", operand, graph.sizes(before + after), filler)


def _sort(graph: Graph, equation: JaxprEqn, keys: Operand, *others: Operand) -> list[str]:
    if equation.params["num_keys"] > 1:
        raise NotImplementedError("a sort by several keys")
    axis = equation.params["dimension"]
    count = graph.sizes([_input(equation).shape[axis]])
    # TopK is stable, as JAX's sort is.
    ordered, order = graph.nodes("TopK", 2, keys, count, axis=axis, largest=0)
    return [ordered, *(graph.node("GatherElements", other, order, axis=axis) for other in others)]


def _gather(graph: Graph, equation: JaxprEqn, operand: Operand, indices: Operand) -> Operand:
    """The gathers of `take`, `take_along_axis` and indexing by arrays. ONNX Runtime refuses an index out of range."""
    numbers = equation.params["dimension_numbers"]
    slice_sizes = equation.params["slice_sizes"]
    shape = _input(equation).shape
    result = _output(equation)
    indexed_axes = numbers.start_index_map
    # The last axis of the indices runs over the indexed axes.
    index_rank = _input(equation, 1).ndim - 1
    indices = graph.cast(indices, np.int64)
    if index_rank == 0:  # A slice, which JAX writes this way when a size is symbolic.
        ends = graph.node("Add", indices, graph.sizes([slice_sizes[axis] for axis in indexed_axes]))
        sliced = graph.node("Slice", operand, indices, ends, integers(indexed_axes))
        return _reshaped(graph, sliced, slice_sizes, result.shape)

    batch_axes = numbers.operand_batching_dims
    whole_axes = _other_axes(len(shape), [*batch_axes, *indexed_axes])
    picks_elements = sorted(indexed_axes) == sorted(numbers.collapsed_slice_dims)
    if not picks_elements or any(slice_sizes[axis] != shape[axis] for axis in whole_axes):
        raise NotImplementedError("a gather of slices")
    if equation.params["mode"] == jax.lax.GatherScatterMode.CLIP:
        indices = graph.node("Max", indices, integers(0))
        indices = graph.node("Min", indices, graph.sizes([shape[axis] - 1 for axis in indexed_axes]))

    # GatherND wants the batch axes first in both, and gives the indices' axes and then the whole ones.
    index_batch_axes = numbers.start_indices_batching_dims
    index_order = [*index_batch_axes, *_other_axes(index_rank, index_batch_axes)]
    operand = _transposed(graph, operand, [*batch_axes, *indexed_axes, *whole_axes])
    indices = _transposed(graph, indices, [*index_order, index_rank])
    gathered = graph.node("GatherND", operand, indices, batch_dims=len(batch_axes))
    index_axes_in_result = _other_axes(result.ndim, numbers.offset_dims)
    destinations = [*(index_axes_in_result[axis] for axis in index_order), *numbers.offset_dims]
    return _transposed(graph, gathered, np.argsort(destinations).tolist())


def _other_axes(rank: int, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes]


# Arithmetic.


def _without_broadcasts(graph: Graph, equation: JaxprEqn, operands: Sequence[Operand]) -> Sequence[Operand]:
    """The operands as they were before any broadcast, if one that had none gives the result its shape."""
    sources = [graph.unbroadcast.get(operand, operand) if isinstance(operand, str) else operand for operand in operands]
    for index, operand in enumerate(operands):
        if sources[index] is operand and _input(equation, index).shape == _output(equation).shape:
            return sources
    return operands


def _elementwise(operation: str, **attributes: int | str) -> Rule:
    def rule(graph: Graph, equation: JaxprEqn, *operands: Operand) -> str:
        return graph.node(operation, *_without_broadcasts(graph, equation, operands), **attributes)

    return rule


def _followed_by(first: Rule, operation: str) -> Rule:
    return lambda graph, equation, *operands: graph.node(operation, first(graph, equation, *operands))


def _reduction(operation: str) -> Rule:
    def rule(graph: Graph, equation: JaxprEqn, operand: Operand) -> str:
        is_boolean = _input(equation).dtype == bool
        if is_boolean:
            operand = graph.cast(operand, np.int32)
        result = graph.node(operation, operand, integers(equation.params["axes"]), keepdims=0, noop_with_empty_axes=1)
        return graph.cast(result, bool) if is_boolean else result

    return rule


def _index_reduction(operation: str) -> Rule:
    def rule(graph: Graph, equation: JaxprEqn, operand: Operand) -> str:
        index = graph.node(operation, operand, axis=equation.params["axes"][0], keepdims=0)
        return graph.cast(index, equation.params["index_dtype"])

    return rule


def _number(equation: JaxprEqn, value: float) -> np.ndarray:
    """A constant in the first operand's dtype."""
    return np.asarray(value, _input(equation).dtype)


def _log1p(graph: Graph, equation: JaxprEqn, operand: Operand) -> str:
    return graph.node("Log", graph.node("Add", operand, _number(equation, 1)))


def _integer_pow(graph: Graph, equation: JaxprEqn, operand: Operand) -> str:
    return graph.node("Pow", operand, _number(equation, equation.params["y"]))


def _is_finite(graph: Graph, equation: JaxprEqn, operand: Operand) -> str:
    return graph.node("Less", graph.node("Abs", operand), _number(equation, np.inf))


def _cumsum(graph: Graph, equation: JaxprEqn, operand: Operand) -> str:
    return graph.node("CumSum", operand, integers(equation.params["axis"]), reverse=int(equation.params["reverse"]))


def _select_n(graph: Graph, equation: JaxprEqn, *operands: Operand) -> str:
    if _input(equation).dtype != bool:
        raise NotImplementedError("a choice among more than two values")
    condition, if_false, if_true = _without_broadcasts(graph, equation, operands)
    if _output(equation).dtype != bool:
        return graph.node("Where", condition, if_true, if_false)
    # ONNX Runtime has no Where for booleans.
    where_true = graph.node("And", condition, if_true)
    where_false = graph.node("And", graph.node("Not", condition), if_false)
    return graph.node("Or", where_true, where_false)


def _dot_general(graph: Graph, equation: JaxprEqn, left: Operand, right: Operand) -> Operand:
    (left_summed, right_summed), (left_batch, right_batch) = equation.params["dimension_numbers"]
    left_type, right_type = _input(equation, 0), _input(equation, 1)
    result = _output(equation)
    if left_type.dtype != result.dtype:
        left = graph.cast(left, result.dtype)
    if right_type.dtype != result.dtype:
        right = graph.cast(right, result.dtype)
    sums_inner_axes = tuple(left_summed) == (left_type.ndim - 1,) and tuple(right_summed) == (0,)
    if sums_inner_axes and not left_batch and right_type.ndim == 2:
        return graph.node("MatMul", left, right)

    left_free = _other_axes(left_type.ndim, [*left_summed, *left_batch])
    right_free = _other_axes(right_type.ndim, [*right_summed, *right_batch])
    left, left_shape = _as_matrices(graph, left, left_type.shape, left_batch, rows=left_free, columns=left_summed)
    right, right_shape = _as_matrices(
        graph, right, right_type.shape, right_batch, rows=right_summed, columns=right_free
    )
    product = graph.node("MatMul", left, right)
    return _reshaped(graph, product, [*left_shape[:-1], right_shape[-1]], result.shape)


def _as_matrices(
    graph: Graph,
    operand: Operand,
    shape: Sequence[Size],
    batch: Sequence[int],
    *,
    rows: Sequence[int],
    columns: Sequence[int],
) -> tuple[Operand, list[Size]]:
    """The operand as a batch of matrices, with the axes in `rows` merged and those in `columns` too, and its shape."""
    order = [*batch, *rows, *columns]
    wanted = [shape[axis] for axis in batch]
    wanted.append(math.prod(shape[axis] for axis in rows))
    wanted.append(math.prod(shape[axis] for axis in columns))
    transposed = _transposed(graph, operand, order)
    return _reshaped(graph, transposed, [shape[axis] for axis in order], wanted), wanted


# Whole functions.


def _layer_norm(graph: Graph, _: JaxprEqn, states: Operand, scale: Operand, bias: Operand, epsilon: np.ndarray) -> str:
    return graph.node("LayerNormalization", states, scale, bias, epsilon=float(epsilon))


def _rounded_product(graph: Graph, _: JaxprEqn, values: Operand, weights: Operand, step_sizes: Operand) -> str:
    # Unsigned activations are what every x86 processor multiplies quickly.
    zero_point = np.array(128, np.uint8)
    rounded = graph.node("QuantizeLinear", values, np.array(1, np.float32), zero_point)
    product = graph.cast(graph.node("MatMulInteger", rounded, weights, zero_point), np.float32)
    # ONNX Runtime scales inside its product only if it finds two scales. So one is a 1 that it cannot fold away.
    one = graph.cast(graph.node("Sign", graph.node("Size", rounded)), np.float32)
    return graph.node("Mul", product, graph.node("Mul", one, step_sizes))


# The primitives that are one elementwise node.
_ELEMENTWISE = {
    **{name: name.title() for name in ("abs", "add", "and", "ceil", "div", "erf", "exp", "floor", "log", "max", "min")},
    **{name: name.title() for name in ("mul", "neg", "not", "or", "pow", "round", "sign", "sqrt", "sub", "tanh")},
    "cos": "Cos",
    "sin": "Sin",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "add_any": "Add",
    "logistic": "Sigmoid",
    "stop_gradient": "Identity",
    "copy": "Identity",
}

PRIMITIVES: dict[str, Rule] = {
    # Shapes and indexing.
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": lambda graph, equation, *parts: graph.node("Concat", *parts, axis=equation.params["dimension"]),
    "dim_as_value": lambda graph, equation: _as_scalar(graph, equation.params["dim"], _output(equation).dtype),
    "gather": _gather,
    "iota": _iota,
    "pad": _pad,
    "reshape": _reshape,
    "slice": _slice,
    "sort": _sort,
    "split": _split,
    "squeeze": lambda graph, equation, operand: graph.node("Squeeze", operand, integers(equation.params["dimensions"])),
    "stack": _stack,
    "transpose": lambda graph, equation, operand: _transposed(graph, operand, equation.params["permutation"]),
    # Elementwise arithmetic.
    **{name: _elementwise(operation) for name, operation in _ELEMENTWISE.items()},
    "convert_element_type": lambda graph, equation, operand: graph.cast(operand, equation.params["new_dtype"]),
    "integer_pow": _integer_pow,
    "is_finite": _is_finite,
    "log1p": _log1p,
    "ne": _followed_by(_elementwise("Equal"), "Not"),
    "rem": _elementwise("Mod", fmod=1),
    "rsqrt": _followed_by(_elementwise("Sqrt"), "Reciprocal"),
    "select_n": _select_n,
    "square": lambda graph, _, operand: graph.node("Mul", operand, operand),
    # Arithmetic along axes.
    "argmax": _index_reduction("ArgMax"),
    "argmin": _index_reduction("ArgMin"),
    "cumsum": _cumsum,
    "dot_general": _dot_general,
    "reduce_and": _reduction("ReduceMin"),
    "reduce_max": _reduction("ReduceMax"),
    "reduce_min": _reduction("ReduceMin"),
    "reduce_or": _reduction("ReduceMax"),
    "reduce_prod": _reduction("ReduceProd"),
    "reduce_sum": _reduction("ReduceSum"),
}

# Jitted functions, by name, that ONNX Runtime does in one pass. XLA would fuse their parts, but it does not.
FUSED: dict[str, Rule] = {
    "_exact_gelu": _elementwise("Gelu"),
    "_tanh_gelu": _elementwise("Gelu", approximate="tanh"),
    "_attention_softmax": _elementwise("Softmax"),
    "_layer_norm": _layer_norm,
    "_rounded_product": _rounded_product,
}
