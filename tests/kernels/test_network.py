"""The CPU's convolution kernels, against ONNX Runtime."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest

from cathedge.errors import InputError
from cathedge.inference.cpu import CpuBackend
from cathedge_kernels._network import Network
from cathedge_kernels.layers import layers_of


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_every_size_gives_onnx_runtimes_answer_whatever_ran_before(bundle, threads):
    rng, network = np.random.default_rng(threads), Network(layers_of(bundle.detector), threads)
    reference = onnxruntime.InferenceSession(bundle.detector)
    for rows, columns in [(1, 1), (30, 30), *rng.integers(1, 14, (25, 2))]:
        picture = rng.normal(0, 1, (16 * rows, 16 * columns)).astype(np.float32)
        network.rouse()
        for ours, theirs in zip(
            network.run(picture), reference.run(None, {"picture": picture[None, None]}), strict=True
        ):
            np.testing.assert_allclose(ours, theirs[0], atol=1e-4)


def test_a_forked_child_runs_without_its_parents_threads(bundle):
    network, picture = Network(layers_of(bundle.detector), 2), np.ones((64, 64), np.float32)
    expected = network.run(picture)[0]
    if not (child := os.fork()):
        network.rouse()
        same = np.array_equal(network.run(picture)[0], expected)
        del network
        os._exit(not same)
    assert os.waitpid(child, 0)[1] == 0


def test_what_the_kernels_cannot_run_is_refused(bundle):
    with pytest.raises(ValueError, match="multiples of 16"):
        Network(layers_of(bundle.detector), 1).run(np.ones((24, 64), np.float32))
    model = onnx.load_from_string(bundle.detector)
    next(node for node in model.graph.node if node.op_type == "Relu").op_type = "Tanh"
    with pytest.raises(InputError, match="lack Tanh"):
        CpuBackend(model.SerializeToString())
