from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from cathedge_kernels.layers import Layer

class Network:
    def __init__(self, layers: Sequence[Layer], threads: int) -> None:
        """Raises ValueError for a layer that the kernels cannot run."""

    def rouse(self) -> None:
        """Wakes the other threads ahead of a run, which they then wait a millisecond for."""

    def run(self, picture: NDArray[Any]) -> list[NDArray[Any]]:
        """From float32 (rows, columns) to each result, in the layers' order, as (channels, rows, columns)."""
