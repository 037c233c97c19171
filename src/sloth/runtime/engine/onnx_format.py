"""Serialising an ONNX model.

The `onnx` package would do this, but importing it takes longer than predicting a few rows, and every export
would have to install it. Only the few messages that `Graph` needs are written. The numbers are those of the
fields in onnx.proto, which never change.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike

Attribute = int | float | Sequence[int]

IR_VERSION = 9
ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "int64": 7}
FLOAT_ATTRIBUTE = 1
INT_ATTRIBUTE = 2
INTS_ATTRIBUTE = 7
EXTERNAL_LOCATION = 1

# Protocol Buffers' wire types
VARINT = 0
LENGTH_DELIMITED = 2
FIXED_32 = 5


def node(
    operator: str, inputs: Iterable[str], output: str, domain: str, attributes: Mapping[str, Attribute]
) -> bytes:
    """Serialise a NodeProto with one output, after which the node is named."""
    fields = [_field(1, name) for name in inputs]
    fields += [_field(2, output), _field(3, output), _field(4, operator)]
    fields += [_field(5, _attribute(name, value)) for name, value in attributes.items()]
    fields.append(_field(7, domain))
    return b"".join(fields)


def tensor(name: str, array: np.ndarray, is_external: bool) -> bytes:
    """Serialise a TensorProto. An external one leaves out its data, which the session is given apart."""
    fields = [_field(1, size) for size in array.shape]
    fields += [_field(2, ELEMENT_TYPES[array.dtype.name]), _field(8, name)]
    if is_external:
        location = _field(1, "location") + _field(2, name)
        fields += [_field(13, location), _field(14, EXTERNAL_LOCATION)]
    else:
        fields.append(_field(9, array.astype(array.dtype.newbyteorder("<")).tobytes()))
    return b"".join(fields)


def value_info(name: str, dtype: DTypeLike) -> bytes:
    """Serialise a ValueInfoProto, for a graph's input or output of any shape."""
    tensor_type = _field(1, ELEMENT_TYPES[np.dtype(dtype).name])
    return _field(1, name) + _field(2, _field(1, tensor_type))


def model(
    nodes: Iterable[bytes],
    initializers: Iterable[bytes],
    inputs: Iterable[bytes],
    output: bytes,
    opsets: Mapping[str, int],
) -> bytes:
    """Serialise a ModelProto.

    Args:
        nodes: Results of `node`, in the order in which they can run.
        initializers: Results of `tensor`.
        inputs: Results of `value_info`.
        output: A result of `value_info`.
        opsets: The version of each domain of operators.

    Returns:
        The contents of an .onnx file.
    """
    graph = [_field(1, message) for message in nodes]
    graph.append(_field(2, "sloth"))
    graph += [_field(5, message) for message in initializers]
    graph += [_field(11, message) for message in inputs]
    graph.append(_field(12, output))

    fields = [_field(1, IR_VERSION), _field(7, b"".join(graph))]
    fields += [_field(8, _field(1, domain) + _field(2, version)) for domain, version in opsets.items()]
    return b"".join(fields)


def _attribute(name: str, value: Attribute) -> bytes:
    if isinstance(value, float):
        return _field(1, name) + _field(2, value) + _field(20, FLOAT_ATTRIBUTE)
    if isinstance(value, int):
        return _field(1, name) + _field(3, value) + _field(20, INT_ATTRIBUTE)
    return _field(1, name) + b"".join(_field(8, item) for item in value) + _field(20, INTS_ATTRIBUTE)


def _field(number: int, value: int | float | str | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3 | VARINT) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | FIXED_32) + struct.pack("<f", value)
    if isinstance(value, str):
        value = value.encode()
    return _varint(number << 3 | LENGTH_DELIMITED) + _varint(len(value)) + value


def _varint(number: int) -> bytes:
    """Encode an integer as a Protocol Buffers varint.

    Each byte holds seven bits, lowest first. The eighth bit says that more bytes follow.
    """
    number %= 2**64  # a negative number is written as its two's complement
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)
