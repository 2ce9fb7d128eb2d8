"""One input: what its two threads share, and what is published for it."""

import threading
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass

from cathedge.capture.gate import Arrival
from cathedge.clock import now_us
from cathedge.protocol.commands import Command, EndCase
from cathedge.protocol.kinds import SourceState
from cathedge.protocol.messages import REPEAT_S, LaneStatus, Pose, Tracks
from cathedge.service.liveness import Liveness
from cathedge.service.sockets import Publisher

_REPEAT_US = round(REPEAT_S * 1e6)
_STUCK_US = 2_000_000


@dataclass(frozen=True, slots=True)
class Order:
    command: Command
    done: "Future[None]"


@dataclass(frozen=True, slots=True)
class Opening:
    """The first picture of a file. The init file refers to it, so it is never dropped."""

    arrival: Arrival


class Inbox:
    """Work for the tracking thread, in order. Of the ordinary pictures only the newest is kept."""

    def __init__(self) -> None:
        self.dropped = 0
        self._work: deque[Order | Opening | Arrival] = deque()
        self._changed, self._closed = threading.Condition(), False

    def put(self, work: Order | Opening | Arrival) -> None:
        with self._changed:
            overtaken = {Arrival: (Arrival,), Opening: (Arrival, Opening), Order: ()}[type(work)]
            kept = deque(waiting for waiting in self._work if type(waiting) not in overtaken)
            self.dropped += len(self._work) - len(kept)
            self._work = kept
            kept.append(work)
            self._changed.notify()

    def get(self) -> Order | Opening | Arrival | None:
        """None once it is closed and empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._work or self._closed)
            return self._work.popleft() if self._work else None

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()


class Lane:
    def __init__(self, name: str, publisher: Publisher, blank: Tracks | Pose) -> None:
        self.name, self.inbox, self.liveness = name, Inbox(), Liveness()
        self.frames = self.repeats = self.skipped = self._pictures = 0
        self._publisher, self._lock = publisher, threading.Lock()
        self._blank, self._topic = blank, "tracks" if isinstance(blank, Tracks) else "pose"
        self._answer: Tracks | Pose | None = None
        self._said, self._said_us = blank, 0
        self._latency_ms: float | None = None
        self._ended = False
        self.captured_us = now_us()  # when the capture loop last came round
        self.busy_since_us: int | None = None  # of the tracking thread
        self._idle_since_us: int | None = None

    def answer(self, message: Tracks | Pose, is_new: bool) -> None:
        """Publishes at once."""
        with self._lock:
            self._answer = message
            self._say(self.liveness.as_of(message, now_us()))
            if is_new:
                self._idle_since_us = self._said_us
                self._pictures, self._latency_ms = self._pictures + 1, (self._said_us - message.captured_us) / 1000

    def keep_up(self) -> int:
        """Publishes if the truth has changed or a repeat is due. Returns when to call again."""
        with self._lock:
            now = now_us()
            if self._answer is None and not self.liveness.fault:
                return now + _REPEAT_US // 4
            message = self.liveness.as_of(self._answer or self._blank, now)
            if self.liveness.fault and self._answer and self._answer.source is SourceState.LIVE:
                self._answer = self._answer.withdrawn(SourceState.HELD)  # not valid again when the fault clears
            if now - self._said_us >= _REPEAT_US or message != self._said:
                self._say(message)
            expires_us = self.liveness.expires_us(message.captured_us)
            return min(self._said_us + _REPEAT_US, expires_us if expires_us > now else now + _REPEAT_US // 4)

    def progresses(self) -> bool:
        """Whether both loops come round. A released pedal or a lost signal is no fault of theirs."""
        now = now_us()
        return self._ended or now - min(self.captured_us, self.busy_since_us or now) < _STUCK_US

    def forget_if_idle(self, idle_s: float) -> None:
        """So that one patient's marks are never applied to the next."""
        if self._idle_since_us is not None and now_us() - self._idle_since_us > idle_s * 1e6:
            self._idle_since_us = None
            self.inbox.put(Order(EndCase(), Future()))

    def end(self) -> None:
        """Withdraws the overlay for good, so that subscribers need not wait for the silence."""
        with self._lock:
            if not self._ended:
                self._ended, self.liveness.fault = True, "the input has ended"
                self._say(self._said)
        self.inbox.close()

    def _say(self, message: Tracks | Pose) -> None:
        message = message.withdrawn(SourceState.NO_SIGNAL) if self._ended else message
        self._publisher.publish(self.name, self._topic, message)
        self._said, self._said_us = message, now_us()

    def status(self, recording: str) -> LaneStatus:
        return LaneStatus(
            source=self._said.source,
            fault=self.liveness.fault,
            frames=self.frames,
            repeats=self.repeats,
            skipped=self.skipped,
            dropped=self.inbox.dropped,
            pictures=self._pictures,
            interval_ms=self.liveness.interval_us / 1000,
            latency_ms=self._latency_ms,
            recording=recording,
        )
