"""Where the X-ray picture is on the monitor whose cable is tapped, and how it is shown."""

from typing import Annotated

import cv2
import numpy as np
from msgspec import Meta, Struct

from cathedge.arrays import Picture, Points
from cathedge.capture.source import LARGEST_SIDE_PX
from cathedge.errors import InputError

_Place = Annotated[int, Meta(ge=0, le=LARGEST_SIDE_PX)]
_Length = Annotated[int, Meta(ge=1, le=LARGEST_SIDE_PX)]
Rectangle = tuple[_Place, _Place, _Length, _Length]
"""x, y, width and height, in source pixels."""


class Indicator(Struct, frozen=True, forbid_unknown_fields=True):
    """The screen's X-ray-on lamp, which is lit while the mean grey of its box is within a range."""

    box: Rectangle
    grey: tuple[int, int]


class Screen(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pane: Rectangle | None = None
    masks: tuple[Rectangle, ...] = ()
    inverted: bool = False  # dense things are shown bright
    pixel_aspect: Annotated[float, Meta(ge=0.25, le=4)] = 1.0  # a pixel's height over its width, at the patient
    indicator: Indicator | None = None

    def cut(self, frame: Picture) -> Picture:
        """The pane, with each mask filled by the mean of its edge."""
        pane = _crop(frame, self.pane, "pane") if self.pane else frame
        left, top = self.pane[:2] if self.pane else (0, 0)
        pane = pane.copy() if self.masks else pane
        for x, y, width, height in self.masks:
            rows, columns = (
                slice(max(start, 0), max(start + size, 0)) for start, size in ((y - top, height), (x - left, width))
            )
            if (masked := pane[rows, columns]).size:
                masked[:] = masked[[0, -1]].mean() // 8 * 8
        return pane

    def develop(self, pane: Picture) -> Picture:
        """With square pixels, and dense things dark."""
        if self.pixel_aspect != 1:
            pane = cv2.resize(pane, None, fx=1, fy=self.pixel_aspect)
        if self.inverted:
            return ~pane
        return pane.copy() if self.pane else pane  # a view would keep the whole screen in memory

    def xray_may_be_on(self, frame: Picture) -> bool:
        lamp = self.indicator
        return lamp is None or lamp.grey[0] <= float(_crop(frame, lamp.box, "indicator").mean()) <= lamp.grey[1]

    def to_source(self, points: Points) -> Points:
        if not self.pane and self.pixel_aspect == 1:
            return points
        return np.asarray((points + 0.5) / (1, self.pixel_aspect) - 0.5 + (self.pane or (0, 0))[:2])

    def from_source(self, points: Points) -> Points:
        return np.asarray((points - (self.pane or (0, 0))[:2] + 0.5) * (1, self.pixel_aspect) - 0.5)


def _crop(frame: Picture, box: Rectangle, name: str) -> Picture:
    x, y, width, height = box
    if x + width > frame.shape[1] or y + height > frame.shape[0]:
        raise InputError(f"the {name} {list(box)} does not fit in the {frame.shape[1]}x{frame.shape[0]} picture")
    return frame[y : y + height, x : x + width]
