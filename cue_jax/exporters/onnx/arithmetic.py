"""JAX's arithmetic, reductions and products, as ONNX nodes. Each rule takes the graph, an equation and its operands."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cue_jax.exporters.onnx.graph import Graph, Operand, integers
from cue_jax.exporters.onnx.indexing import Rule, reshaped, transposed

_ELEMENTWISE = {
    **{name: name.title() for name in ("abs", "add", "and", "ceil", "div", "erf", "exp", "floor", "log", "max", "min")},
    **{name: name.title() for name in ("mul", "neg", "not", "or", "pow", "round", "sign", "sqrt", "sub", "tanh")},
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


def _compact(graph: Graph, equation: Any, operands: Sequence[Operand]) -> list[Operand]:
    """Without their broadcasts, if one operand gives the result its shape anyway."""
    compact = [graph.unbroadcast.get(own, own) if isinstance(own, str) else own for own in operands]
    shapes = (
        variable.aval.shape
        for variable, *pair in zip(equation.invars, operands, compact, strict=True)
        if pair[0] is pair[1]
    )
    return compact if equation.outvars[0].aval.shape in shapes else list(operands)


def _elementwise(operation: str, **attributes: Any) -> Rule:
    return lambda graph, equation, *operands: graph.node(operation, *_compact(graph, equation, operands), **attributes)


def _number(equation: Any, value: float) -> np.ndarray:
    return np.asarray(value, equation.invars[0].aval.dtype)


def _select(graph: Graph, equation: Any, *operands: Operand) -> str:
    if equation.invars[0].aval.dtype != bool:
        raise NotImplementedError("a choice among more than two values")
    condition, otherwise, then = _compact(graph, equation, operands)
    if equation.outvars[0].aval.dtype != bool:
        return graph.node("Where", condition, then, otherwise)
    # ONNX Runtime has no Where for booleans.
    return graph.node(
        "Or", graph.node("And", condition, then), graph.node("And", graph.node("Not", condition), otherwise)
    )


def _reduction(operation: str) -> Rule:
    def rule(graph: Graph, equation: Any, operand: Operand) -> Operand:
        is_flag = equation.invars[0].aval.dtype == bool
        values, axes = graph.cast(operand, np.int32) if is_flag else operand, integers(equation.params["axes"])
        result = graph.node(operation, values, axes, keepdims=0, noop_with_empty_axes=1)
        return graph.cast(result, bool) if is_flag else result

    return rule


def _place_of(operation: str) -> Rule:
    def rule(graph: Graph, equation: Any, operand: Operand) -> str:
        place = graph.node(operation, operand, axis=equation.params["axes"][0], keepdims=0)
        return graph.cast(place, equation.params["index_dtype"])

    return rule


def _product(graph: Graph, equation: Any, left: Operand, right: Operand) -> Operand:
    summed, shared = equation.params["dimension_numbers"]
    shapes, result = [own.aval.shape for own in equation.invars], equation.outvars[0].aval
    left, right = (
        own if variable.aval.dtype == result.dtype else graph.cast(own, result.dtype)
        for own, variable in zip((left, right), equation.invars, strict=True)
    )
    if not shared[0] and len(shapes[1]) == 2 and tuple(map(tuple, summed)) == ((len(shapes[0]) - 1,), (0,)):
        return graph.node("MatMul", left, right)

    def as_matrices(operand: Operand, side: int) -> tuple[Operand, list[Any]]:
        shape = shapes[side]
        free = [own for own in range(len(shape)) if own not in (*summed[side], *shared[side])]
        groups = [*([own] for own in shared[side]), *((summed[side], free) if side else (free, summed[side]))]
        order = [own for group in groups for own in group]
        wanted = [math.prod(shape[own] for own in group) for group in groups]
        return reshaped(graph, transposed(graph, operand, order), [shape[own] for own in order], wanted), wanted

    (left, left_shape), (right, right_shape) = as_matrices(left, 0), as_matrices(right, 1)
    return reshaped(graph, graph.node("MatMul", left, right), [*left_shape[:-1], right_shape[-1]], result.shape)


def _layer_norm(graph: Graph, _: Any, states: Operand, scale: Operand, bias: Operand, epsilon: np.ndarray) -> str:
    return graph.node("LayerNormalization", states, scale, bias, epsilon=float(epsilon))


def _rounded_product(graph: Graph, _: Any, values: Operand, weights: Operand) -> str:
    """Unsigned activations are what every x86 processor multiplies quickly."""
    middle = np.array(128, np.uint8)
    rounded = graph.node("QuantizeLinear", values, np.array(1, np.float32), middle)
    return graph.cast(graph.node("MatMulInteger", rounded, weights, middle), np.float32)


def _of(operation: str, inner: Rule) -> Rule:
    return lambda graph, equation, *operands: graph.node(operation, inner(graph, equation, *operands))


def _with_number(operation: str, value: Callable[[Any], float]) -> Rule:
    return lambda graph, equation, operand: graph.node(operation, operand, _number(equation, value(equation)))


PRIMITIVES: dict[str, Rule] = {
    **{name: _elementwise(operation) for name, operation in _ELEMENTWISE.items()},
    **{f"reduce_{name}": _reduction(f"Reduce{name.title()}") for name in ("sum", "max", "min", "prod")},
    "reduce_or": _reduction("ReduceMax"),
    "reduce_and": _reduction("ReduceMin"),
    "argmax": _place_of("ArgMax"),
    "argmin": _place_of("ArgMin"),
    "ne": _of("Not", _elementwise("Equal")),
    "rsqrt": _of("Reciprocal", _elementwise("Sqrt")),
    "log1p": _of("Log", _with_number("Add", lambda _: 1)),
    "rem": _elementwise("Mod", fmod=1),
    "integer_pow": _with_number("Pow", lambda equation: equation.params["y"]),
    "square": lambda graph, _, operand: graph.node("Mul", operand, operand),
    "is_finite": lambda graph, equation, operand: graph.node(
        "Less", graph.node("Abs", operand), _number(equation, np.inf)
    ),
    "convert_element_type": lambda graph, equation, operand: graph.cast(operand, equation.params["new_dtype"]),
    "cumsum": lambda graph, equation, operand: graph.node(
        "CumSum", operand, integers(equation.params["axis"]), reverse=int(equation.params["reverse"])
    ),
    "select_n": _select,
    "dot_general": _product,
}
# Jitted functions, by name, that ONNX Runtime does in one pass. XLA would fuse their parts, but it does not.
FUSED: dict[str, Rule] = {
    "_exact_gelu": _elementwise("Gelu"),
    "_tanh_gelu": _elementwise("Gelu", approximate="tanh"),
    "_attention_softmax": _elementwise("Softmax"),
    "_layer_norm": _layer_norm,
    "_rounded_product": _rounded_product,
}
