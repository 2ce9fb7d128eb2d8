from typing import Any

from numpy.typing import NDArray

from cathedge_kernels._window import Window
from cathedge_kernels.records import Records

def links(window: Window) -> tuple[NDArray[Any], NDArray[Any]]:
    """Pairs of candidates that may follow each other on a catheter, (n, 2), and their `LINK` features."""

def chains(
    window: Window, tip: int, tip_probability: float, link: NDArray[Any], commonness: NDArray[Any]
) -> tuple[NDArray[Any], Records, NDArray[Any]]:
    """The best chains from one candidate, best first: electrode counts, `MATCH` records and `CHAIN` features.

    `link[a, b]` is the log probability that b follows a; `commonness[n]` is the log prior of n electrodes.
    """
