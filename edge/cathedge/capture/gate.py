"""Which frames of a video show a new X-ray picture, and which of those are a stored run played again."""

from collections import deque
from dataclasses import dataclass
from enum import Enum
from statistics import median, median_low

import numpy as np

from cathedge.arrays import Floats, Indices, Picture
from cathedge.capture import _pixels
from cathedge.capture.screen import Screen
from cathedge.capture.source import Frame

_REMEMBERED = 2048  # pictures: over a minute at 30 a second
_SKETCH = 1024
_NARROWEST = 192  # a tile needs three blocks across to show any grain


class Novelty(Enum):
    NEW = 1
    REPEAT = 2
    REPLAY = 3


@dataclass(frozen=True, slots=True)
class Cues:
    """Thresholds on the median over tiles, which text and cursors do not move. Changes are in grey levels."""

    fresh_grain: float = 0.6  # a change this large, against the picture's own grain, is a new exposure
    kept_grain: float = 0.12  # and one this small cannot be
    least_change: float = 0.06
    white: float = 0.58  # averaging eight pixels leaves under half of a cable's noise, and more of X-ray grain
    of_usual: float = 0.5  # a codec polishing a repeated picture changes it far less than new pictures do
    moved_grey: float = 7.0
    moved_tiles: int = 4  # a clock or a cursor touches fewer
    replay: float = 0.3  # how much nearer to an old picture than pictures are to each other


CUES = Cues()


class Gate:
    """Compares each frame with the last new picture. When in doubt, the picture is new."""

    def __init__(self) -> None:
        self._last: Indices | None = None
        self._usual: deque[float] = deque(maxlen=9)
        self._sketches = np.zeros((_REMEMBERED, _SKETCH), np.int16)
        self._sketch = np.zeros(_SKETCH, np.int16)
        self._steps: deque[int] = deque(maxlen=9)
        self._count = 0

    def judge(self, picture: Picture) -> Novelty:
        if picture.shape[1] < _NARROWEST:
            picture = picture.repeat(-(-_NARROWEST // picture.shape[1]), axis=1)
        now, before = _pixels.sample(picture), self._last
        comparable = before is not None and before.shape == now.shape
        if (
            before is not None
            and comparable
            and (_pixels.same(now, before) or not self._is_new(_pixels.compare(now, before)))
        ):
            return Novelty.REPEAT
        self._last = now
        return Novelty.REPLAY if self._recurs(now[0].ravel()) else Novelty.NEW

    def _is_new(self, measures: Floats) -> bool:
        lit, changed, change, fine, grain, moved, in_band = _pixels.summarise(measures, CUES.moved_grey)
        if lit < 8:  # no X-ray, but it may have just gone
            return changed > 12
        if change < CUES.kept_grain * grain:  # the same exposure, unless a codec kept its grain
            moved -= in_band  # a band of change may be an ECG
        of_usual = change / (median(self._usual) + 1e-3) if self._usual else None
        fresh = change > CUES.fresh_grain * grain and (of_usual is None or of_usual > CUES.of_usual / 2)
        if moved >= CUES.moved_tiles or fresh:
            self._usual.append(change)
            return True
        if change < max(CUES.least_change, CUES.kept_grain * grain):
            return False
        if of_usual is not None and not CUES.of_usual < of_usual < 1.5 * CUES.of_usual:
            return of_usual > CUES.of_usual
        return change > CUES.white * fine

    def _recurs(self, blocks: Indices) -> bool:
        sketch = np.empty(_SKETCH, np.int16)
        step, self._sketch = _pixels.sketch(blocks, self._sketch, sketch), sketch
        self._steps.append(step)
        limit = int(CUES.replay * min(step, median_low(self._steps)))  # after a test card, every old picture is nearer
        found = _pixels.nearest(self._sketches[: self._count], sketch, limit)
        if found < 0:
            self._sketches[self._count % _REMEMBERED] = sketch
            self._count += 1
        return found >= 0


@dataclass(frozen=True, slots=True)
class Arrival:
    """A frame with a picture that has to be answered."""

    frame: Frame
    pane: Picture
    captured_us: int
    replayed: bool


class Intake:
    """From a source's frames to arrivals."""

    def __init__(self, screen: Screen, is_video: bool) -> None:
        self._screen, self._gate = screen, Gate() if is_video else None

    def take(self, frame: Frame, captured_us: int) -> Arrival | None:
        pane = self._screen.cut(frame.picture)
        novelty = self._gate.judge(pane) if self._gate else Novelty.NEW
        if novelty is Novelty.REPEAT:
            return None
        return Arrival(
            frame, pane, captured_us, novelty is Novelty.REPLAY or not self._screen.xray_may_be_on(frame.picture)
        )
