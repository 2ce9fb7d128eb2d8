from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

class Device:
    """Every failure is an OSError; after one, close the device and open it again."""

    width: int
    height: int
    stride: int
    fourcc: str
    limited: bool | None  # whether grey runs from 16 to 235; None leaves it to the pixel format

    def __init__(self, path: Path, readable: Collection[str]) -> None:
        """Starts streaming, in the device's present format if that is `readable`."""

    def has_signal(self) -> bool: ...
    def read(self, timeout_ms: int, convert: Callable[[memoryview], T | None]) -> tuple[T, int, int] | None:
        """The newest frame, its sequence number, and its monotonic stamp or 0. `convert` must copy what it keeps."""

    def close(self) -> None: ...
