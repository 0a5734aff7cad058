"""An ONNX graph under construction, whose sizes may be JAX's symbolic dimensions."""

import ast
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# The first with Gelu.
_OPSET = helper.make_opsetid("", 20)
_SIZE_OPERATIONS = {"Add": "Add", "Sub": "Sub", "Mult": "Mul", "floordiv": "Div", "mod": "Mod", "max": "Max"}

# A value's name in the graph, or a constant.
Operand = str | np.ndarray


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def integers(values: Any) -> np.ndarray:
    return np.array(values, np.int64)


class Graph:
    def __init__(self, inputs: Mapping[str, Any]) -> None:
        """Each input has a `shape` and a `dtype`. The first has every symbolic dimension."""
        self._inputs = inputs
        self._nodes: dict[tuple[Any, ...], onnx.NodeProto] = {}
        self._constants: dict[Any, tuple[str, np.ndarray]] = {}
        # What a value was broadcast from, for the operations that broadcast by themselves.
        self.unbroadcast: dict[str, Operand] = {}

    def node(self, operation: str, *operands: Operand, **attributes: Any) -> str:
        return self.nodes(operation, 1, *operands, **attributes)[0]

    def nodes(self, operation: str, count: int, *operands: Operand, **attributes: Any) -> list[str]:
        """The outputs of an operation that has several. The same work is added only once."""
        names = [self._name(own) for own in operands]
        key = (operation, *names, repr(attributes))
        if key not in self._nodes:
            name = f"{operation}_{len(self._nodes)}"
            outputs = [f"{name}_{index}" for index in range(count)]
            self._nodes[key] = helper.make_node(operation, names, outputs, name, **attributes)
        return list(self._nodes[key].output)

    def cast(self, operand: Operand, dtype: Any) -> str:
        return self.node("Cast", operand, to=element_type(dtype))

    def sizes(self, dimensions: Sequence[Any]) -> Operand:
        """As a vector of int64."""
        if all(isinstance(own, int | np.integer) for own in dimensions):
            return integers(dimensions)
        # JAX's one public form of such an expression is its text, such as 2*length^2 - 1.
        expressions = (ast.parse(str(own).replace("^", "**"), mode="eval").body for own in dimensions)
        return self.node("Concat", *map(self._size, expressions), axis=0)

    def model(self, outputs: Mapping[str, tuple[Operand, Any]], metadata: Mapping[str, str]) -> onnx.ModelProto:
        """With only what the outputs need. Each is given with something that has its `shape` and `dtype`."""
        nodes = [helper.make_node("Identity", [self._name(own)], [name]) for name, (own, _) in outputs.items()]
        needed = {name for node in nodes for name in node.input}
        for node in reversed(self._nodes.values()):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        graph = helper.make_graph(
            nodes[len(outputs) :][::-1] + nodes[: len(outputs)],
            "cue_jax",
            [_described(name, own) for name, own in self._inputs.items()],
            [_described(name, own) for name, (_, own) in outputs.items()],
        )
        model = helper.make_model_gen_version(graph, opset_imports=[_OPSET], producer_name="cue_jax")
        for name, values in self._constants.values():
            if name in needed:
                model.graph.initializer.append(numpy_helper.from_array(values, name))
        helper.set_model_props(model, dict(metadata))
        return model

    def _name(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        key = (operand.dtype, operand.shape, hashlib.sha256(operand.tobytes()).digest())
        return self._constants.setdefault(key, (f"constant_{len(self._constants)}", operand))[0]

    def _size(self, expression: ast.expr) -> Operand:
        match expression:
            case ast.Constant(value):
                return integers([value])
            case ast.Name(name):
                first, described = next(iter(self._inputs.items()))
                axis = list(map(str, described.shape)).index(name)
                return self.node("Shape", first, start=axis, end=axis + 1)
            case ast.UnaryOp(ast.USub(), operand):
                return self.node("Neg", self._size(operand))
            case ast.BinOp(base, ast.Pow(), exponent):
                return self.node("Pow", self._size(base), self._size(exponent))
            case ast.BinOp(left, operator, right):
                return self.node(_SIZE_OPERATIONS[type(operator).__name__], self._size(left), self._size(right))
            case ast.Call(ast.Name(function), operands) if function in _SIZE_OPERATIONS:
                return self.node(_SIZE_OPERATIONS[function], *map(self._size, operands))
        raise NotImplementedError(f"the size {ast.unparse(expression)}")


def _described(name: str, value: Any) -> onnx.ValueInfoProto:
    shape = [own if isinstance(own, int) else str(own) for own in value.shape]
    return helper.make_tensor_value_info(name, element_type(value.dtype), shape)
