"""Motion compensation: one electrode's shift from a reference, split into breathing and heartbeat."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from cathedge.arrays import Points


@dataclass(frozen=True, slots=True)
class Oscillation:
    """A rhythm as a damped oscillator driven by noise. A short memory allows for an irregular one."""

    hz: float
    memory_s: float
    variance: float  # only the ratios matter


BREATHING = Oscillation(0.25, 6.0, 1.0)
HEARTBEAT = Oscillation(1.45, 1.2, 0.6)
_DRIFT_PER_S = 0.002
_NOISE = 0.06  # the heartbeat's overtones, mostly
_MEAN_S = 10.0  # a mean over this long is nearly free of breathing, at ten or more breaths a minute
DISPLACED_MM = 3.0


class Splitter:
    """A Kalman filter over a resting place and two oscillators. Causal, and right for uneven time steps."""

    def __init__(self) -> None:
        self._state = np.zeros((5, 2))
        self._covariance = np.diag([1.0, *[BREATHING.variance] * 2, *[HEARTBEAT.variance] * 2])
        self._time_s: float | None = None

    def breathing(self, shift: Points, time_s: float) -> Points:
        """All of the shift that is slower than the heartbeat."""
        step_s = 0.0 if self._time_s is None else max(time_s - self._time_s, 0.0)
        self._time_s = time_s
        forward, added = np.eye(5), [_DRIFT_PER_S * step_s]
        for at, rhythm in ((1, BREATHING), (3, HEARTBEAT)):
            kept, angle = math.exp(-step_s / rhythm.memory_s), 2 * math.pi * rhythm.hz * step_s
            cos, sin = kept * math.cos(angle), kept * math.sin(angle)
            forward[at : at + 2, at : at + 2] = (cos, sin), (-sin, cos)
            added += [rhythm.variance * (1 - kept**2)] * 2
        state, covariance = forward @ self._state, forward @ self._covariance @ forward.T + np.diag(added)
        measured = np.array([1.0, 1, 0, 1, 0])
        shared = covariance @ measured
        gain = shared / (measured @ shared + _NOISE)
        self._state = state + np.outer(gain, shift - measured @ state)
        self._covariance = covariance - np.outer(gain, shared)
        return np.asarray(self._state[0] + self._state[1])


class Compensator:
    """Positions are in pixels."""

    def __init__(self, reference: Points) -> None:
        self.shift, self.breathing = np.zeros(2), np.zeros(2)
        self.displaced = False  # stays set: only a new reference makes the compensation true again
        self._reference, self._splitter = reference, Splitter()
        self._recent: deque[tuple[float, float, float, float]] = deque()  # watched time, its step, x, y
        self._resting: Points | None = None
        self._watched_s, self._time_s = 0.0, math.inf

    def update(self, position: Points, time_s: float, mm_per_px: float) -> None:
        self.shift = position - self._reference
        self.breathing = self._splitter.breathing(self.shift, time_s)
        step_s, self._time_s = time_s - self._time_s, time_s
        if not 0 < step_s < 1.1:  # time without X-ray shows nothing
            return
        self._watched_s += step_s
        self._recent.append((self._watched_s, step_s, *self.shift.tolist()))
        while self._recent[0][0] < self._watched_s - _MEAN_S:
            self._recent.popleft()
        if self._watched_s < _MEAN_S or int(2 * self._watched_s) == int(2 * (self._watched_s - step_s)):
            return
        recent = np.array(self._recent)
        weights = recent[:, 1] * np.sin(np.pi * (self._watched_s - recent[:, 0]) / _MEAN_S) ** 2
        mean = np.average(recent[:, 2:], axis=0, weights=weights)
        self._resting = mean if self._resting is None else self._resting
        self.displaced |= bool(np.linalg.norm(mean - self._resting) * mm_per_px > DISPLACED_MM)
