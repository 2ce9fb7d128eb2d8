"""`cathedge engines build`."""

from collections.abc import Iterator
from pathlib import Path

from cathedge.inference.choosing import gpu_lack, runners_for
from cathedge.inference.gpu.backend import SIDES, GpuBackend, detector_name
from cathedge.inference.gpu.detector_graph import detector_graph
from cathedge.inference.gpu.engines import NO_GPU, EngineCache, TensorRt
from cathedge.inference.gpu.scorer_graph import scorer_graph


def graphs(detector: bytes) -> Iterator[tuple[str, bytes]]:
    for side in SIDES:
        for half in (True, False):
            yield detector_name(side, half), detector_graph(detector, side, half)
        yield f"scorer-{side}", scorer_graph(side)


def build_engines(detector: bytes, folder: Path) -> Iterator[str]:
    """Yields a line for each engine. With a GPU, they are the ones that the service will load, and are checked."""
    if lack := gpu_lack():
        cache = EngineCache(folder, TensorRt(with_gpu=False), NO_GPU)
        for name, model in graphs(detector):
            yield f"{cache.get(name, model).path}: unchecked"
        yield f"None of these has run: {lack}."
        return
    from cathedge_kernels.cuda import CudaDevice

    device = CudaDevice()
    yield from GpuBackend(device, runners_for("tensorrt", device, folder), detector).choices
    yield f"Checked on {device.name}, and kept in {folder}."
