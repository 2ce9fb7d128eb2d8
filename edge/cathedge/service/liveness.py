"""Whether the newest picture is still live. Takes times, and has no clock."""

from collections import deque
from statistics import median_high

from cathedge.capture.source import DEFAULT_FPS
from cathedge.protocol.kinds import SourceState
from cathedge.protocol.messages import Pose, Tracks

_LONGEST_INTERVAL_US = 1_100_000  # a longer wait was a released pedal
_GRACE_US = 40_000  # leaves 10 ms to say so within 1.5 intervals and 50 ms


class Liveness:
    def __init__(self) -> None:
        self.fault: str | None = None
        self.interval_us = round(1e6 / DEFAULT_FPS)
        self._newest_us: int | None = None
        self._intervals: deque[int] = deque(maxlen=5)

    def expect(self, frame_us: int) -> None:
        """Until an interval has been measured: pictures come no faster than the source's frames."""
        if not self._intervals:
            self.interval_us = max(self.interval_us, min(frame_us, _LONGEST_INTERVAL_US))

    def note_picture(self, captured_us: int) -> None:
        if self._newest_us is not None and 0 < captured_us - self._newest_us <= _LONGEST_INTERVAL_US:
            self._intervals.append(captured_us - self._newest_us)
            self.interval_us = median_high(self._intervals)
        self._newest_us = captured_us

    def expires_us(self, captured_us: int) -> int:
        return captured_us + self.interval_us * 3 // 2 + _GRACE_US

    def as_of(self, said: Tracks | Pose, now_us: int) -> Tracks | Pose:
        """What may be said now. An answer also expires while newer pictures wait for a tracker that has stalled."""
        if self.fault or said.source is SourceState.NO_SIGNAL:
            return said.withdrawn(SourceState.NO_SIGNAL)
        if now_us >= self.expires_us(self._newest_us or 0):
            return said.withdrawn(SourceState.HELD)
        return said if now_us < self.expires_us(said.captured_us) else said.withdrawn(said.source)
