"""One pass of the detector over part of a picture, and the way between its pixels and the picture's."""

import itertools
import math
from dataclasses import dataclass

import cv2
import numpy as np

from cathedge.arrays import Picture, Points
from cathedge.inference.backend import Backend, Box, Detection
from cathedge.inference.channels import SIZE_MULTIPLE
from cathedge.inference.preprocess import resample
from cathedge_kernels.opening import Opening


@dataclass(frozen=True, slots=True)
class Exposure:
    """A new X-ray picture."""

    picture: Picture
    time_s: float
    opening: Opening
    mm_per_px: float | None = None
    view_changed: bool = False  # since the picture before


@dataclass(frozen=True, slots=True)
class Sighting:
    detection: Detection
    box: Box  # the part of the picture that was looked at
    origin: Points  # the picture's coordinates of the window's pixel (0, 0)
    shrink: Points  # picture pixels per window pixel, in x and y

    def to_window(self, points: Points) -> Points:
        return np.asarray((points - self.origin) / self.shrink, np.float32)

    def to_picture(self, points: Points) -> Points:
        return np.asarray(points * self.shrink + self.origin)


def look(backend: Backend, exposure: Exposure, shrink: float, box: Box | None = None) -> Sighting:
    """Detects within `box`, or within the whole opening, at `shrink` picture pixels per working pixel."""
    left, top, right, bottom = box or exposure.opening[:4]
    height, width = exposure.picture.shape
    x, columns, size_x = _extent(left, right, width, shrink)
    y, rows, size_y = _extent(top, bottom, height, shrink)
    window = resample(exposure.picture[y : y + rows, x : x + columns], (size_x, size_y))
    if size_x % SIZE_MULTIPLE or size_y % SIZE_MULTIPLE:
        window = cv2.copyMakeBorder(
            window, 0, -size_y % SIZE_MULTIPLE, 0, -size_x % SIZE_MULTIPLE, cv2.BORDER_REPLICATE
        )
    shrink_x, shrink_y = columns / size_x, rows / size_y
    origin_x, origin_y = x + (shrink_x - 1) / 2, y + (shrink_y - 1) / 2
    looked_at = (x - 0.5, y - 0.5, x + columns - 0.5, y + rows - 0.5)
    detection = backend.detect(window, exposure.opening.in_window(origin_x, origin_y, shrink_x, shrink_y))
    return Sighting(detection, looked_at, np.array([origin_x, origin_y]), np.array([shrink_x, shrink_y]))


class Surveyor:
    """Looks at whole pictures, and at none twice running."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._last: tuple[Exposure, float, Sighting] | None = None

    def look(self, exposure: Exposure, shrink: float) -> Sighting:
        if self._last is None or self._last[0] is not exposure or self._last[1] != shrink:
            self._last = exposure, shrink, look(self._backend, exposure, shrink)
        return self._last[2]

    def forget(self) -> None:
        """Before the back end is used otherwise, and so as to keep no picture."""
        self._last = None


def gathered(boxes: list[Box], slack: float) -> list[tuple[Box, list[int]]]:
    """Joins boxes that overlap, so that their catheters compete, or whose joining adds less area than `slack`."""

    def area(box: Box) -> float:
        return (box[2] - box[0]) * (box[3] - box[1])

    groups = [(box, [index]) for index, box in enumerate(boxes)]
    while True:
        for first, second in itertools.combinations(groups, 2):
            a, b = first[0], second[0]
            both = min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])
            overlap = max(a[0], b[0]) < min(a[2], b[2]) and max(a[1], b[1]) < min(a[3], b[3])
            if overlap or area(both) < area(a) + area(b) + slack:
                groups = [group for group in groups if group not in (first, second)] + [
                    (both, sorted(first[1] + second[1]))
                ]
                break
        else:
            return groups


def _extent(low: float, high: float, limit: int, shrink: float) -> tuple[int, int, int]:
    """Start and length in the picture, and length in the window, grown to the size that the network needs."""
    low, high = max(low, 0), min(high, limit)
    size = max(math.ceil((high - low) / shrink / SIZE_MULTIPLE), 1) * SIZE_MULTIPLE
    size = max(min(size, int(limit / shrink)), 1)
    length = min(round(size * shrink), limit)
    return min(max(round((low + high - length) / 2), 0), limit - length), length, size
