"""What a grabber sees: X-ray pictures repeated into a 60 Hz screen, with graphics, and with a lab's interruptions."""

from collections import deque
from collections.abc import Iterator
from enum import Enum

import cv2
import numpy as np

from cathedge.arrays import Picture
from cathedge.capture.screen import Rectangle
from cathedge.capture.source import Frame, NoFrame

HZ = 60
SCREENS = {"1080p": (1920, 1080), "4k": (3840, 2160)}


class Phase(Enum):
    LIVE = 1
    HELD = 2
    REPLAY = 3
    BARS = 4
    UNPLUGGED = 5


_CYCLE = (
    *((Phase.LIVE, 6), (Phase.HELD, 2), (Phase.REPLAY, 2), (Phase.LIVE, 2)),
    *((Phase.BARS, 2), (Phase.LIVE, 2), (Phase.UNPLUGGED, 2), (Phase.LIVE, 2)),
)
_BY_SECOND = [phase for phase, seconds in _CYCLE for _ in range(seconds)]


def phase_at(time_s: float) -> Phase:
    return _BY_SECOND[int(time_s) % len(_BY_SECOND)]


def pane_on(screen: str, width: int, height: int) -> Rectangle:
    return SCREENS[screen][0] // 16, (SCREENS[screen][1] - height) // 2, width, height


def on_screen(pictures: Iterator[Frame], screen: str, interrupted: bool = False) -> Iterator[Frame | NoFrame]:
    """Each picture is shown from its own time until the next one's. If `interrupted`, `phase_at` says what happens."""
    width, height = SCREENS[screen]
    bars = np.tile(np.repeat(np.array([191, 169, 134, 112, 79, 57, 22, 0], np.uint8), width // 8), (height, 1))
    canvas, run = np.full((height, width), 16, np.uint8), deque[Picture](maxlen=10)
    following, index, replayed = next(pictures, None), 0, 0
    while following is not None:
        time_s = index / HZ
        phase = phase_at(time_s) if interrupted else Phase.LIVE
        if following.time_s <= time_s + 1e-9:
            x, y, wide, high = pane_on(screen, *following.picture.shape[1::-1])
            if phase is Phase.LIVE:
                run.append(following.picture)
                canvas[y : y + high, x : x + wide] = following.picture
            elif phase is Phase.REPLAY:
                canvas[y : y + high, x : x + wide], replayed = run[replayed % (len(run) - 1)], replayed + 1
            following = next(pictures, None)
        if phase is Phase.UNPLUGGED:
            yield NoFrame("the simulated cable is out")
        else:
            yield Frame(bars if phase is Phase.BARS else _with_graphics(canvas.copy(), time_s), index, time_s)
        index += 1


def _with_graphics(canvas: Picture, time_s: float) -> Picture:
    left = canvas.shape[1] * 2 // 3
    for row, text in enumerate(("SIMULATED^PATIENT", f"{time_s // 60:02.0f}:{time_s % 60:05.2f}"), 1):
        cv2.putText(canvas, text, (left, 60 * row), cv2.FONT_HERSHEY_SIMPLEX, 1.2, 255, 2)
    x = np.arange(left, canvas.shape[1], 3)
    trace = np.stack([x, 400 - 90 * np.sin(x / 60 + 4 * time_s) ** 31], axis=1)
    return cv2.polylines(canvas, [trace.astype(np.int32)], False, 200, 2)
