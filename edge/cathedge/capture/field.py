"""The field of view: where the collimator's blades and mask are (Wu 2011, 2.2), and whether the view has changed."""

from dataclasses import dataclass

import cv2
import numpy as np

from cathedge.arrays import Floats, Picture
from cathedge_kernels.opening import Opening

_SAMPLES = 256  # a side; a blade is placed to one of these
_THUMBNAIL = 64
_EDGE = 4  # a blade's edge is over within twice this many samples; a diaphragm's is not
_BLADE_SHARE = 0.55  # of the light just inside
_DEEPEST = 116
_MASK_SHARE, _MASK_REACH = 0.35, np.ones((11, 11), np.uint8)


@dataclass(frozen=True, slots=True)
class Overview:
    opening: Opening  # in the picture's pixels
    thumbnail: Picture
    inside: tuple[slice, slice]  # the part of the thumbnail that is clear of the blades


def overview(picture: Picture) -> Overview:
    samples = cv2.resize(picture, (_SAMPLES, _SAMPLES), interpolation=cv2.INTER_NEAREST)
    columns, rows = (cv2.reduce(samples, axis, cv2.REDUCE_AVG, dtype=cv2.CV_32F).ravel() for axis in (0, 1))
    left, top, right, bottom = _blades(np.stack([columns, rows, columns[::-1], rows[::-1]])).tolist()
    height, width = picture.shape
    x, y, cell = width / _SAMPLES, height / _SAMPLES, _SAMPLES // _THUMBNAIL
    thumbnail = cv2.resize(samples, (_THUMBNAIL, _THUMBNAIL), interpolation=cv2.INTER_AREA)
    blades = left * x - 0.5, top * y - 0.5, width - right * x - 0.5, height - bottom * y - 0.5
    return Overview(
        opening=Opening(*blades, *_round_mask(samples, thumbnail, (left, top, right, bottom), x, y)),
        thumbnail=thumbnail,
        inside=np.s_[
            top // cell + 2 : _THUMBNAIL - bottom // cell - 2, left // cell + 2 : _THUMBNAIL - right // cell - 2
        ],
    )


def _blades(profiles: Floats) -> Floats:
    """How many samples each blade covers, given the mean grey level going inwards from each side."""
    at = np.arange(1, _DEEPEST)
    outside = np.maximum.accumulate(profiles, axis=1)[:, np.maximum(at - _EDGE, 0)]
    inside = profiles[:, at + _EDGE]
    before = profiles[:, np.maximum(at - _EDGE, 0)]
    is_edge = (outside + 4 < _BLADE_SHARE * inside) & (before + 4 < _BLADE_SHARE * inside)
    rise = np.where(is_edge, profiles[:, at] - profiles[:, at - 1], 0)
    return np.where(rise.max(axis=1) > 1, rise.argmax(axis=1), 0)


def _round_mask(samples: Picture, thumbnail: Picture, blades: tuple[int, ...], x: float, y: float) -> tuple[float, ...]:
    """The centre and radius of a circle that darkens the opening's corners, in pixels; nothing if there is none."""
    left, top, right, bottom = (depth * _THUMBNAIL // _SAMPLES + 1 for depth in blades)
    dark = _MASK_SHARE * cv2.mean(thumbnail)[0]
    if sum(thumbnail[row, column] < dark for row in (top, -1 - bottom) for column in (left, -1 - right)) < 3:
        return ()
    outlines = cv2.findContours((samples > dark).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    edge = max(outlines, key=len).reshape(-1, 2)
    edge = edge[((edge > np.add(blades[:2], 4)) & (edge < np.subtract(_SAMPLES - 5, blades[2:]))).all(axis=1)]
    points, kept = edge * (x, y), np.ones(len(edge), bool)
    for tolerance in (4 * x, 2 * x, 1.5 * x):  # dense anatomy at the rim dents the outline
        if kept.sum() < max(0.6 * len(points), 40):
            return ()
        terms = np.column_stack([2 * points[kept], np.ones(kept.sum())])
        centre = np.linalg.lstsq(terms, (points[kept] ** 2).sum(axis=1), rcond=None)[0][:2]
        reach = np.linalg.norm(points - centre, axis=1)
        kept = np.abs(reach - (radius := float(np.median(reach[kept])))) < tolerance
    return (*centre.tolist(), radius) if kept.mean() > 0.6 and radius > 0.3 * _SAMPLES * min(x, y) else ()


class ViewWatch:
    """Notices a table pan, a zoom or a turn of the C-arm: the anatomy stops resembling itself."""

    _STEADY = 0.55  # pictures that resemble each other less than this show too little anatomy to judge by
    _FALL = 0.55  # of the usual resemblance
    _DIP = 0.88
    _ZOOMS = tuple(1.13**step for step in (-4, -3, -2, -1, 1, 2, 3, 4))
    _MEMORY_S = 4.0  # long enough to average over a breath and to catch a slow turn

    def __init__(self) -> None:
        self._known: Floats | None = None
        self._usual = 0.0
        self._pictures = 0
        self._time_s = 0.0

    def changed(self, view: Overview, time_s: float) -> bool:
        """A picture without anatomy, such as a test card, is no view at all and is passed over."""
        inner = np.log(view.thumbnail[view.inside] + np.float32(10))
        if min(inner.shape) < 8:
            return False
        detail = np.zeros((_THUMBNAIL, _THUMBNAIL), np.float32)
        # Limiting the contrast lets the area of anatomy outvote catheters, contrast and text.
        detail[view.inside] = np.tanh(40 * (cv2.blur(inner, (3, 3)) - cv2.blur(inner, (11, 11))))
        lit = (view.thumbnail > _MASK_SHARE * cv2.mean(view.thumbnail[view.inside])[0]).astype(np.uint8)
        detail *= cv2.erode(lit, _MASK_REACH)  # a round mask's edge stays put, whatever the view does
        step_s, self._time_s = min(time_s - self._time_s, 1.0), time_s
        if self._known is None:
            self._known, self._pictures = detail if shows_anatomy(view) else None, 1
            return False
        resemblance = _resemblance(detail, self._known, view)
        fallen = resemblance < self._FALL * self._usual
        if not fallen and resemblance < self._DIP * self._usual:  # a zoom leaves the middle much as it was
            middle = (_THUMBNAIL - 1) / 2
            warps = (cv2.getRotationMatrix2D((middle, middle), 0, zoom) for zoom in self._ZOOMS)
            zoomed = (cv2.warpAffine(self._known, warp, detail.shape) for warp in warps)
            fallen = max(_resemblance(detail, known, view) for known in zoomed) > resemblance + 0.05
        if self._usual > self._STEADY and fallen:
            if not shows_anatomy(view):
                return False
            self._known, self._pictures = detail, 1
            return True
        self._usual += (resemblance - self._usual) * max(1 / self._pictures, 0.2)
        self._pictures += 1
        self._known += (detail - self._known) * max(1 / self._pictures, step_s / self._MEMORY_S)
        return False


def _resemblance(detail: Floats, known: Floats, view: Overview) -> float:
    a, b = detail[view.inside].ravel(), known[view.inside].ravel()
    return float(a @ b / np.sqrt((a @ a) * (b @ b) + 1e-6))


def shows_anatomy(view: Overview) -> bool:
    """Anatomy shades smoothly, across and down, nearly everywhere. Test cards, logos, black and noise do not."""
    inner = view.thumbnail[view.inside].astype(np.float32)
    if min(inner.shape) < 16:
        return False
    coarse = cv2.resize(inner, (12, 12), interpolation=cv2.INTER_AREA)
    noise = float(np.median(np.abs(inner[1:-1] * 2 - inner[2:] - inner[:-2]))) * 12 / min(inner.shape)
    across, down = (np.abs(np.diff(coarse, axis=axis)) > 0.4 + 2.5 * noise for axis in (1, 0))
    return bool(min(across.mean(), down.mean()) > 0.25)
