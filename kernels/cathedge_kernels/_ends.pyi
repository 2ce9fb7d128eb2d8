from typing import Any

from numpy.typing import NDArray

from cathedge_kernels._window import Window

def ends(window: Window, points: NDArray[Any], counts: NDArray[Any], looped: NDArray[Any]) -> NDArray[Any]:
    """The `ENDS` features of (n, MAX_ELECTRODES, 2) chains. Stems are sought only for those that are `looped`."""
