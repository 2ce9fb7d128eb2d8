"""What the CUDA driver needs of a GPU: one context, and one stream on which everything is queued."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

SOURCE = Path(__file__).parent / "include" / "kernels.cu"
SIGNATURES = {"find_candidates": "PPP", "grow_seeds": "PPP", "match_queries": "PPPP", "score_hypotheses": "PPPPi"}
"""Each kernel's parameters: P for a pointer, i for an int."""


class Device(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def stream(self) -> int: ...

    def current(self) -> AbstractContextManager[None]:
        """Every other call is made within this. Failures leave it as DeviceError."""

    def allocate(self, size: int) -> int: ...

    def pinned(self, size: int) -> NDArray[np.uint8]: ...

    def upload(self, address: int, data: NDArray[np.uint8]) -> None: ...

    def download(self, data: NDArray[np.uint8], address: int) -> None: ...

    def launch(self, kernel: str, grid: tuple[int, int], threads: int, *arguments: int) -> None: ...

    def wait(self) -> None: ...

    def record(self, work: Callable[[], None]) -> Callable[[], None] | None:
        """A replay of what `work` queues, as one CUDA graph; None if it cannot be captured."""


class Buffer:
    """An array on the device, with its pinned copy on the host. Both are made once."""

    def __init__(self, device: Device, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self._device = device
        self._bytes = device.pinned(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        self._bytes[:] = 0
        self.host: NDArray[Any] = self._bytes.view(dtype).reshape(shape)
        self.address = device.allocate(self._bytes.size)
        self.upload()
        device.wait()  # the host's copy may be written as soon as this returns

    def upload(self, rows: int | None = None) -> None:
        self._device.upload(self.address, self._bytes[: self.host[:rows].nbytes])

    def download(self, rows: int | None = None) -> None:
        """The host's copy is good after the device's next `wait`."""
        self._device.download(self._bytes[: self.host[:rows].nbytes], self.address)
