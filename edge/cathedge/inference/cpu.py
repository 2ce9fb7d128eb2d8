"""The CPU back end: our own kernels for the detector and the hypotheses, and ONNX Runtime for the pose network."""

import os
from dataclasses import dataclass

import cv2
import numpy as np

from cathedge.arrays import Floats, Picture, Points
from cathedge.clock import now_us
from cathedge.errors import InputError
from cathedge.inference.channels import MAP_STRIDE, TRAIT_STRIDE, Map, Trait
from cathedge.inference.preprocess import normalise
from cathedge_kernels._network import Network
from cathedge_kernels._window import Window
from cathedge_kernels.layers import layers_of
from cathedge_kernels.opening import Opening
from cathedge_kernels.records import Records

_TILE_PX = 768  # bounds the memory that a huge picture takes
_OVERLAP_PX = 48
_MOST_THREADS = 4  # the network is too small to keep more busy
_NEIGHBOURS = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, slots=True)
class HostDetection:
    window: Window
    network: Network | None = None  # lends its threads

    def match(self, queries: Records) -> Records:
        return self.window.match(queries, self.network)

    def score(self, query: Records, hypotheses: Points) -> Floats:
        return self.window.score(query, hypotheses, 0, hypotheses.shape[1] - 1)

    def on_host(self) -> Window:
        return self.window


def reach_of(maps: Floats) -> Floats:
    reach = np.empty((2, *maps.shape[1:]), np.float32)
    for channel in (Map.ELECTRODE, Map.TIP):
        cv2.dilate(maps[channel], _NEIGHBOURS, reach[channel])
    return reach


class CpuNetwork:
    """On the caller's thread alone, so that it leaves the other cores to X-ray."""

    def __init__(self, model: bytes) -> None:
        import onnxruntime  # an X-ray lane starts sooner without it

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self.shape: tuple[int, int] = tuple(self._session.get_inputs()[0].shape[2:])

    def __call__(self, unfolded: Picture) -> Floats:
        return np.asarray(self._session.run(None, {"grey": unfolded[None, None]})[0][0])


class CpuBackend:
    name, detected_us, pass_px = "cpu", 0, 9000.0

    def __init__(self, detector: bytes, threads: int | None = None) -> None:
        """For one thread at a time."""
        try:
            self._network = Network(layers_of(detector), threads or min(len(os.sched_getaffinity(0)), _MOST_THREADS))
        except ValueError as error:
            raise InputError(f"this bundle's detector is not one that cathedge train makes: {error}") from None

    def detect(self, picture: Picture, opening: Opening) -> HostDetection:
        self._network.rouse()
        shown = normalise(picture)
        maps, traits = self._run(shown) if shown.size <= _TILE_PX**2 else self._run_in_tiles(shown)
        window, self.detected_us = Window(shown, maps, reach_of(maps), traits, opening), now_us()
        return HostDetection(window, self._network)

    def _run(self, shown: Floats) -> tuple[Floats, Floats]:
        maps, traits = self._network.run(shown)
        return maps, traits

    def _run_in_tiles(self, shown: Floats) -> tuple[Floats, Floats]:
        rows, columns = shown.shape
        maps = np.empty((len(Map), rows // MAP_STRIDE, columns // MAP_STRIDE), np.float32)
        traits = np.empty((len(Trait), rows // TRAIT_STRIDE, columns // TRAIT_STRIDE), np.float32)
        core = _TILE_PX - 2 * _OVERLAP_PX
        for top in range(0, rows, core):
            for left in range(0, columns, core):
                y, x = max(top - _OVERLAP_PX, 0), max(left - _OVERLAP_PX, 0)
                tile = np.ascontiguousarray(shown[y : top + core + _OVERLAP_PX, x : left + core + _OVERLAP_PX])
                for whole, part, stride in zip(
                    (maps, traits), self._run(tile), (MAP_STRIDE, TRAIT_STRIDE), strict=True
                ):
                    inner = part[:, (top - y) // stride :, (left - x) // stride :]
                    whole[:, top // stride :, left // stride :][:, : inner.shape[1], : inner.shape[2]] = inner
        return maps, traits
