"""Grey pictures from a grabber's pixel formats."""

from dataclasses import dataclass

import cv2
import numpy as np

from cathedge.arrays import Picture
from cathedge.capture import _pixels

# Bytes from one grey value to the next, and the place of the first. Planar formats begin with their grey plane.
_YUV = {
    **dict.fromkeys(("NV12", "NV21", "NV16", "NV61", "NV24", "YU12", "YV12", "422P", "NM12", "YM12"), (1, 0)),
    **dict.fromkeys(("YUYV", "YVYU"), (2, 0)),
    **dict.fromkeys(("UYVY", "VYUY"), (2, 1)),
}
_GREY = {"GREY": (1, 0), "Y16 ": (2, 1)}
_COLOUR = {
    "RGB3": (3, cv2.COLOR_RGB2GRAY),
    "BGR3": (3, cv2.COLOR_BGR2GRAY),
    **dict.fromkeys(("XR24", "AR24", "BGR4"), (4, cv2.COLOR_BGRA2GRAY)),
    **dict.fromkeys(("XB24", "AB24"), (4, cv2.COLOR_RGBA2GRAY)),
}
READABLE = (*_GREY, *_YUV, *_COLOUR, "MJPG", "JPEG")


@dataclass(frozen=True, slots=True)
class Layout:
    fourcc: str
    width: int
    height: int
    stride: int
    limited: bool | None = None  # by default YUV has limited range, as V4L2 lays down

    def grey(self, data: memoryview) -> Picture | None:
        """A copy, at full range. None for a short or damaged frame."""
        if steps := _YUV.get(self.fourcc) or _GREY.get(self.fourcc):
            limited = self.fourcc in _YUV if self.limited is None else self.limited
            return _pixels.luma(data, self.width, self.height, self.stride, *steps, limited)
        if self.fourcc not in _COLOUR:
            return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_GRAYSCALE) if len(data) else None
        depth, conversion = _COLOUR[self.fourcc]
        if len(data) < (self.height - 1) * self.stride + self.width * depth:
            return None
        grey = cv2.cvtColor(
            np.ndarray((self.height, self.width, depth), np.uint8, data, 0, (self.stride, depth, 1)), conversion
        )
        return (
            _pixels.luma(grey.reshape(-1).data, self.width, self.height, self.width, 1, 0, True)
            if self.limited
            else grey
        )
