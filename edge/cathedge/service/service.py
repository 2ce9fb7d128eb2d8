"""The service: two threads for each lane, and this one for repeats, status and commands."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

import zmq

from cathedge.capture.screen import Screen
from cathedge.capture.source import Source
from cathedge.clock import now_us
from cathedge.pipeline import Pipeline
from cathedge.protocol.messages import REPEAT_S, Status
from cathedge.service import _loop
from cathedge.service.control import Control
from cathedge.service.lane import Lane
from cathedge.service.sockets import Publisher, bound

_CHECK_US = 20_000  # a new picture can bring a deadline forward, and a fault can come at any time


@dataclass(frozen=True, slots=True)
class Feed:
    source: Source
    screen: Screen
    pipeline: Pipeline
    loop: bool = False


class Service:
    """Binds when it is made, so that subscribers can connect while the models load."""

    def __init__(self, publish: str, control: str) -> None:
        self.stopping = threading.Event()
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._failures: list[BaseException] = []
        try:
            self._publisher = Publisher(bound(self._context, zmq.PUB, publish))
            self._router = bound(self._context, zmq.ROUTER, control)
        except BaseException:
            self._context.destroy(0)
            raise

    def __enter__(self) -> "Service":
        return self

    def __exit__(self, *_: object) -> None:
        self._publisher.close()
        self._context.destroy()

    def run(self, feeds: dict[str, Feed], backend: str) -> None:
        """Until every file has ended or `stopping` is set. A thread's failure is raised here."""
        lanes = {name: Lane(name, self._publisher) for name in feeds}
        control = Control(self._router, lanes, self._publisher.stream_id)
        threads = [thread for name, feed in feeds.items() for thread in self._start(lanes[name], feed)]
        status_us = now_us()
        try:
            while not self.stopping.is_set() and any(thread.is_alive() for thread in threads):
                due_us = min(lane.keep_up() for lane in lanes.values())
                if now_us() >= status_us:
                    status_us = max(status_us + round(REPEAT_S * 1e6), now_us())
                    self._report(lanes, backend)
                control.serve(min(due_us, status_us, now_us() + _CHECK_US))
        finally:
            self.stopping.set()
            for lane in lanes.values():
                lane.end()
            self._report(lanes, backend)
            for thread in threads:
                thread.join(2.0)
        if self._failures:
            raise self._failures[0]

    def _report(self, lanes: dict[str, Lane], backend: str) -> None:
        states = {name: lane.status() for name, lane in lanes.items()}
        self._publisher.publish("a", "status", Status(source=states["a"].source, backend=backend, lanes=states))

    def _start(self, lane: Lane, feed: Feed) -> list[threading.Thread]:
        def guarded(work: Callable[[], None], afterwards: Callable[[], None]) -> None:
            try:
                work()
            except BaseException as error:
                self._failures.append(error)
                self.stopping.set()
            afterwards()

        jobs = {
            "capture": (
                lambda: _loop.capture(lane, feed.source, feed.screen, feed.loop, self.stopping),
                lane.inbox.close,
            ),
            "track": (lambda: _loop.track(lane, feed.pipeline), lane.end),
        }
        threads = [
            threading.Thread(None, guarded, f"{job} {lane.name}", pair, daemon=True) for job, pair in jobs.items()
        ]
        for thread in threads:
            thread.start()
        return threads
