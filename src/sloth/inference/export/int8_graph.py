"""Rounding a traced graph's backbone to int8, with only ONNX's standard operators.

ONNX Runtime's own quantiser gives all the activations of a batch one scale, so that a row's answer depends on
the other rows. Here each token has its own scale, as in `sloth predict --int8`.
"""

import numpy as np
from onnxscript import ir, optimizer

from sloth.runtime.engine.weights import INT8_TOP, LINEAR_TOP, quantize_rows

SMALLEST_SCALE = 1e-30  # for a token whose activations are all zero


def quantize_graph(model: ir.Model, vocabulary_size: int) -> None:
    """Round the embedding table, and the linear layers that read tokens, to int8. The head stays in fp32.

    Args:
        model: The traced model, which is changed in place.
        vocabulary_size: The number of rows of its embedding table.
    """
    graph = model.graph
    builder = _Builder(graph)
    for node in list(graph):
        inputs = [value for value in node.inputs if value is not None]
        replacement = None
        if node.op_type == "MatMul":
            replacement = builder.int8_product(inputs[0], inputs[1])
        elif node.op_type == "Gather" and node.attributes.get_int("axis", 0) == 0:
            replacement = builder.int8_lookup(inputs[0], inputs[1], vocabulary_size)
        if replacement is not None:
            node.outputs[0].replace_all_uses_with(replacement)
    optimizer.remove_unused_nodes(model)
    graph.sort()


class _Builder:
    """Adds the int8 forms of nodes to a graph. Layers that share a matrix, as ALBERT's do, still share it."""

    def __init__(self, graph: ir.Graph) -> None:
        self._tape = ir.tape.Tape(graph)
        self._constant_count = 0
        self._rounded: dict[ir.Value, tuple[ir.Value, ir.Value]] = {}
        self._last_axis = self._constant(np.array([-1], np.int64))
        self._one = self._constant(np.array(1, np.float32))
        self._zero_point = self._constant(np.array(128, np.uint8))
        self._inverse_top = self._constant(np.array(1 / INT8_TOP, np.float32))
        self._smallest_scale = self._constant(np.array(SMALLEST_SCALE, np.float32))

    def int8_product(self, x: ir.Value, weight: ir.Value) -> ir.Value | None:
        """Build `x @ weight` in int8, or return None unless it is a linear layer over token states."""
        matrix = _fixed_matrix(weight)  # [inputs, outputs]
        if matrix is None or (x.shape is not None and x.shape.rank() != 3):
            return None
        if weight not in self._rounded:
            values, scales = quantize_rows(matrix.T, LINEAR_TOP)
            self._rounded[weight] = self._constant(values.T), self._constant(scales)
        rounded_weight, weight_scales = self._rounded[weight]

        op = self._tape.op
        largest = op("ReduceMax", [op("Abs", [x]), self._last_axis])  # [sequences, length, 1]
        token_scales = op("Max", [op("Mul", [largest, self._inverse_top]), self._smallest_scale])
        rounded_x = op("QuantizeLinear", [op("Div", [x, token_scales]), self._one, self._zero_point])
        product = self._to_float(op("MatMulInteger", [rounded_x, rounded_weight, self._zero_point]))
        return op("Mul", [op("Mul", [product, token_scales]), weight_scales])

    def int8_lookup(self, table: ir.Value, ids: ir.Value, vocabulary_size: int) -> ir.Value | None:
        """Build `table[ids]` in int8, or return None unless `table` is the embedding table."""
        matrix = _fixed_matrix(table)
        if matrix is None or len(matrix) != vocabulary_size:
            return None
        values, scales = quantize_rows(matrix, INT8_TOP)
        op = self._tape.op
        rows = self._to_float(op("Gather", [self._constant(values), ids]))
        return op("Mul", [rows, op("Gather", [self._constant(scales[:, None]), ids])])

    def _to_float(self, x: ir.Value) -> ir.Value:
        return self._tape.op("Cast", [x], {"to": int(ir.DataType.FLOAT)})

    def _constant(self, array: np.ndarray) -> ir.Value:
        self._constant_count += 1
        name = f"int8_constant_{self._constant_count}"
        return self._tape.initializer(ir.tensor(np.asarray(array, order="C"), name=name))


def _fixed_matrix(value: ir.Value | None) -> np.ndarray | None:
    """Return a value's float matrix if it is a weight, or the transpose of one. Otherwise return None."""
    if value is None:
        return None
    producer = value.producer()
    if producer is not None and producer.op_type == "Transpose":
        matrix = _fixed_matrix(producer.inputs[0])
        if matrix is None or list(producer.attributes.get_ints("perm", [1, 0])) != [1, 0]:
            return None
        return matrix.T

    tensor = value.const_value
    if tensor is None or tensor.dtype != ir.DataType.FLOAT or len(tensor.shape) != 2:
        return None
    return tensor.numpy()
