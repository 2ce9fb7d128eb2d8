"""Proposing a screen's pane, masks and polarity from a few seconds of X-ray on it."""

from collections.abc import Iterable

import cv2
import numpy as np

from cathedge.arrays import Mask, Picture
from cathedge.capture.screen import Rectangle, Screen
from cathedge.errors import InputError

_CELL_PX = 8


def propose(frames: Iterable[Picture]) -> Screen:
    """The pane is the largest area whose grey keeps changing. Masks cover the bright graphics in it."""
    pictures = iter(frames)
    before = next(pictures, None)
    if before is None:
        raise InputError("the source gives no frames")
    changes, brightest = np.zeros(before.shape, np.uint16), before.copy()
    for picture in pictures:
        if picture.shape == before.shape:
            changes += cv2.absdiff(picture, before) > 1
            brightest, before = np.maximum(brightest, picture), picture
    grainy = cv2.blur((changes >= 2).astype(np.float32), (_CELL_PX + 1, _CELL_PX + 1)) > 0.45
    areas = _boxes(cv2.morphologyEx(grainy.astype(np.uint8), cv2.MORPH_OPEN, np.ones((25, 25), np.uint8)))
    x, y, width, height = pane = max(areas, key=lambda box: box[2] * box[3], default=(0, 0, 0, 0))
    if min(width, height) < 128:
        raise InputError("no live X-ray shows in it; try again with the pedal down, over a phantom or a patient")
    inner, lightest = before[y : y + height, x : x + width], brightest[y : y + height, x : x + width]
    thin_and_bright = cv2.morphologyEx(lightest, cv2.MORPH_TOPHAT, np.ones((9, 9), np.uint8)) > 60
    graphics = (thin_and_bright & (lightest > 215)).astype(np.uint8)
    covered = cv2.dilate(graphics, np.ones((2 * _CELL_PX + 1, 4 * _CELL_PX + 1), np.uint8))
    inverted = _is_inverted(inner, covered == 0)
    # On an inverted screen the catheters are the bright thin things, so only what never moves is masked.
    still = changes[y : y + height, x : x + width] < 2
    masks = [
        (x + left, y + top, wide, high)
        for left, top, wide, high in _boxes(covered)
        if not inverted or (graphics & still)[top : top + high, left : left + wide].sum() > 20
    ]
    return Screen(pane=pane, masks=tuple(masks), inverted=inverted)


def _boxes(mask: Mask) -> list[Rectangle]:
    return [(x, y, width, height) for x, y, width, height, _ in cv2.connectedComponentsWithStats(mask)[2][1:].tolist()]


def _is_inverted(pane: Picture, clear: Mask) -> bool:
    """Wires and catheters are thin and dense, so fine detail is skewed to the side that dense things take."""
    small = cv2.resize(pane, (384, 384), interpolation=cv2.INTER_AREA)
    detail = cv2.blur(small.astype(np.float32), (3, 3)) - cv2.medianBlur(small, 15)
    kept = cv2.resize(clear.astype(np.uint8), (384, 384), interpolation=cv2.INTER_NEAREST)[12:-12, 12:-12] > 0
    return bool((detail[12:-12, 12:-12][kept] ** 3).sum() > 0)
