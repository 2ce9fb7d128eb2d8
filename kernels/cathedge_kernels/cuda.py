"""A GPU through PyCUDA. Only stream priority and graph capture, which PyCUDA lacks, come from cuda-bindings."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver as bindings
from numpy.typing import NDArray
from pycuda import compiler, driver

from cathedge_kernels import DeviceError
from cathedge_kernels.device import SIGNATURES, SOURCE

_HIGHEST_PRIORITY = -100  # the driver clamps it to its own range


def has_gpu() -> bool:
    try:
        driver.init()
        return bool(driver.Device.count())
    except driver.Error:
        return False


def _checked(result: tuple[Any, ...]) -> Any:
    if result[0] != bindings.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"CUDA failed: {result[0].name}")
    return result[-1]


class CudaDevice:
    """The first GPU's primary context, which TensorRT and ONNX Runtime share."""

    def __init__(self, urgent: bool = True, source: Path = SOURCE, signatures: dict[str, str] = SIGNATURES) -> None:
        """An `urgent` stream's kernels go before those of others."""
        gpu = driver.Device(0)
        self.name: str = "{} (sm_{}{})".format(gpu.name(), *gpu.compute_capability())
        self._context = gpu.retain_primary_context()
        self._allocations: list[Any] = []
        with self.current():
            self._stream = driver.Stream()
            self.stream: int = self._stream.handle
            if urgent:
                value = bindings.CUstreamAttrValue()
                value.priority = _HIGHEST_PRIORITY
                _checked(
                    bindings.cuStreamSetAttribute(
                        self.stream, bindings.CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_PRIORITY, value
                    )
                )
            self._module = compiler.SourceModule(
                source.read_text(), no_extern_c=True, include_dirs=[str(source.parent)]
            )
            self._kernels = {name: self._module.get_function(name).prepare(types) for name, types in signatures.items()}

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        try:
            self._context.push()
            try:
                yield
            finally:
                driver.Context.pop()
        except driver.Error as error:
            raise DeviceError(f"CUDA failed: {error}") from None

    def allocate(self, size: int) -> int:
        self._allocations.append(driver.mem_alloc(size))
        return int(self._allocations[-1])

    def pinned(self, size: int) -> NDArray[np.uint8]:
        return np.asarray(driver.pagelocked_empty(size, np.uint8))

    def upload(self, address: int, data: NDArray[np.uint8]) -> None:
        driver.memcpy_htod_async(address, data, self._stream)

    def download(self, data: NDArray[np.uint8], address: int) -> None:
        driver.memcpy_dtoh_async(data, address, self._stream)

    def launch(self, kernel: str, grid: tuple[int, int], threads: int, *arguments: int) -> None:
        self._kernels[kernel].prepared_async_call(grid, (threads, 1, 1), self._stream, *arguments)

    def wait(self) -> None:
        self._stream.synchronize()

    def record(self, work: Callable[[], None]) -> Callable[[], None] | None:
        mode = bindings.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        _checked(bindings.cuStreamBeginCapture(self.stream, mode))
        queued = False
        with contextlib.suppress(DeviceError, driver.Error):
            work()
            queued = True
        status, graph = bindings.cuStreamEndCapture(self.stream)
        if not queued or status != bindings.CUresult.CUDA_SUCCESS:
            return None
        replay = _checked(bindings.cuGraphInstantiate(graph, 0))
        self._allocations.append(work)  # the graph runs an engine's code, which is unloaded when `work` is let go

        def launch() -> None:
            _checked(bindings.cuGraphLaunch(replay, self.stream))

        return launch
