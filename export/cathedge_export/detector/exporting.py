"""From a trained network to ONNX and back, and from ONNX and judges to a bundle."""

import hashlib
from pathlib import Path

import msgspec
import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import fx, nn
from torch.nn import functional

from cathedge.errors import InputError
from cathedge.files import replacing
from cathedge.inference import bundle
from cathedge_export.detector.network import Detector

OPSET = 17  # the newest that TensorRT 10.3 takes whole


def without_batch_norm(network: Detector) -> Detector:
    """Folds each batch norm into its convolution, in place, which is also the form that fine-tuning starts from."""
    for block in list(network.eval().modules()):
        if isinstance(block, nn.Sequential) and isinstance(block[1], nn.BatchNorm2d):
            assert isinstance(block[0], nn.Conv2d)
            block[0], block[1] = nn.utils.fuse_conv_bn_eval(block[0], block[1]), nn.Identity()
    return network


def to_onnx(network: Detector) -> bytes:
    """The network has four kinds of operation. Writing them directly keeps the weights' names and a fixed opset."""
    traced = fx.symbolic_trace(without_batch_norm(network))
    weights = [numpy_helper.from_array(value.numpy(), name) for name, value in network.state_dict().items()]
    weights.append(numpy_helper.from_array(np.array([1, 1, 2, 2], np.float32), "double"))
    nodes, names = [], {}

    def add(operator: str, inputs: list[str], output: str, **attributes: object) -> str:
        nodes.append(helper.make_node(operator, inputs, [output], None, None, None, None, **attributes))
        return output

    for node in traced.graph.nodes:
        inputs = [names[source] for source in node.all_input_nodes]
        module = traced.get_submodule(node.target) if node.op == "call_module" else None
        name = f"{node.name}_out"
        if node.op == "placeholder":
            name = "picture"
        elif node.op == "output":
            add("Sigmoid", inputs[:1], "maps")
            add("Identity", inputs[1:], "traits")
        elif isinstance(module, nn.Conv2d):
            stored = [f"{node.target}.weight", f"{node.target}.bias"]
            add("Conv", inputs + stored, name, strides=module.stride, pads=module.padding * 2)
        elif isinstance(module, nn.Identity):
            name = inputs[0]
        elif isinstance(module, nn.ReLU) or node.target is functional.relu:
            add("Relu", inputs, name)
        elif node.target is functional.interpolate:
            add(
                "Resize",
                [*inputs, "", "double"],
                name,
                coordinate_transformation_mode="asymmetric",
                nearest_mode="floor",
            )
        else:
            add({"add": "Add"}[node.target.__name__], inputs, name)
        names[node] = name
    picture, *outputs = (
        helper.make_tensor_value_info(
            t.name, TensorProto.FLOAT, [1, len(t.channels), f"{t.name}_rows", f"{t.name}_columns"]
        )
        for t in bundle.TENSORS
    )
    graph = helper.make_graph(nodes, "detector", [picture], outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=8)
    onnx.checker.check_model(model, full_check=True)
    return bytes(model.SerializeToString())


def from_onnx(detector: bytes) -> Detector:
    network = without_batch_norm(Detector())
    stored = {one.name: numpy_helper.to_array(one) for one in onnx.load_from_string(detector).graph.initializer}
    network.load_state_dict({name: torch.tensor(stored[name]) for name in network.state_dict()})
    return network


def write_bundle(folder: Path, detector: bytes, judges: bundle.Judges, training: tuple[str, ...]) -> None:
    files = {bundle.DETECTOR: detector, bundle.JUDGES: msgspec.json.encode(judges)}
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    manifest = bundle.Manifest(bundle.FORMAT, bundle.TENSORS, bundle.PREPROCESSING, hashes, training)
    files[bundle.MANIFEST] = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be made: {error.strerror}") from None
    for name, data in files.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(data)
