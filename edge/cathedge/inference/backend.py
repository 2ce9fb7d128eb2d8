"""The one interface that tracking and pose see of the hardware."""

from collections.abc import Callable
from typing import Protocol

from cathedge.arrays import Floats, Picture, Points
from cathedge_kernels._window import Window
from cathedge_kernels.opening import Opening
from cathedge_kernels.records import Records

LARGEST_WINDOW_PX = 2048
"""A side, in working pixels: a field of view of 67 cm."""

Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""


Network = Callable[[Picture], Floats]
"""The pose network: an unfolded picture to an answer's numbers."""


class Detection(Protocol):
    """The detector's result for one window. It may hold only until the back end's next `detect`."""

    def match(self, queries: Records) -> Records:
        """As `Window.match`."""

    def score(self, query: Records, hypotheses: Points) -> Floats:
        """As `Window.score`, for whole catheters."""

    def on_host(self) -> Window:
        """The maps and candidates, for finding catheters that have no model yet."""


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def pass_px(self) -> float:
        """A pass of the detector costs as much as this many more pixels. If finite, detections outlast later ones."""

    @property
    def detected_us(self) -> int | None:
        """When the detector last finished; None where nothing waits for that."""

    def detect(self, picture: Picture, opening: Opening) -> Detection:
        """`picture` is at the working scale, and its sides are multiples of `SIZE_MULTIPLE`."""
