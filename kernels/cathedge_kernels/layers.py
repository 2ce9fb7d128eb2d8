"""An ONNX graph of convolutions, as the layers that the CPU kernels run."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from numpy.typing import NDArray

_GRAPH, _NODE, _INITIALIZER = 7, 1, 5
_INPUT, _OUTPUT, _OP_TYPE, _ATTRIBUTE, _NAME, _INTS = 1, 2, 4, 5, 1, 8
_DIMS, _TENSOR_NAME, _RAW_DATA = 1, 8, 9


@dataclass(slots=True)
class Layer:
    """A convolution with what follows it, in this order."""

    name: str
    source: str
    weights: NDArray[Any]
    bias: NDArray[Any]
    stride: int
    doubled: bool = False
    added: str | None = None
    rectified: bool = False
    sigmoid: bool = False
    result: bool = False


def _fields(message: bytes) -> defaultdict[int, list[Any]]:
    """By their numbers in onnx.proto. Importing the onnx package would double the time that `track` takes to start."""
    fields: defaultdict[int, list[Any]] = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(message)):
        fields[field.field_number].append(field.data)
    return fields


def layers_of(model: bytes) -> list[Layer]:
    """Raises ValueError for a graph that holds anything else."""
    graph = _fields(_fields(model)[_GRAPH][0])
    stored = {one[_TENSOR_NAME][0].decode(): one for one in map(_fields, graph[_INITIALIZER])}
    layers: dict[str, Layer] = {}
    for node in map(_fields, graph[_NODE]):
        inputs, operator = [name.decode() for name in node[_INPUT]], node[_OP_TYPE][0].decode()
        if operator == "Conv":
            weights, bias = (
                np.frombuffer(stored[name][_RAW_DATA][0], "<f4").reshape(stored[name][_DIMS]) for name in inputs[1:]
            )
            attributes = {one[_NAME][0]: one[_INTS] for one in map(_fields, node[_ATTRIBUTE])}
            layer = Layer("", inputs[0], weights, bias, attributes.get(b"strides", [1])[0])
        elif (made := inputs[operator == "Add"]) in layers:
            layer = layers.pop(made)
            match operator:
                case "Resize" if not (layer.doubled or layer.added):
                    layer.doubled = True
                case "Add" if not (layer.added or layer.rectified):
                    layer.added = inputs[0]
                case "Relu":
                    layer.rectified = True
                case "Sigmoid":
                    layer.sigmoid = True
                case "Identity":
                    layer.result = True
                case other:
                    raise ValueError(f"the kernels lack {other} at this place")
        else:
            raise ValueError(f"the kernels lack {operator} at this place")
        layer.name = node[_OUTPUT][0].decode()
        layers[layer.name] = layer
    return list(layers.values())
