"""The service: two threads for each lane, and this one for repeats, status and commands."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import zmq

from cathedge.capture.screen import Screen
from cathedge.capture.source import Source
from cathedge.clock import now_us
from cathedge.pipeline import Pipeline
from cathedge.pose.pipeline import PosePipeline
from cathedge.protocol.kinds import ICE_LANE, SourceState
from cathedge.protocol.messages import REPEAT_S, Status
from cathedge.service import _loop, health, systemd
from cathedge.service.control import Control
from cathedge.service.keys import KeyFolder
from cathedge.service.lane import Lane
from cathedge.service.preview import Previewer
from cathedge.service.sockets import Publisher, bound

if TYPE_CHECKING:
    from cathedge.service.recording import Recorder

_CHECK_US = 20_000  # a new picture can bring a deadline forward, and a fault can come at any time
_HEALTH_US = 1_000_000
_YIELDING = 6  # much more, and a busy machine could starve the thread while it holds the interpreter
_SWITCH_S = 2e-4  # how long X-ray may have to wait for the interpreter while another thread has it


@dataclass(frozen=True, slots=True)
class Feed:
    source: Source
    screen: Screen
    pipeline: Pipeline | PosePipeline
    loop: bool = False
    forget_after_s: float = 3600.0
    recorder: "Recorder | None" = None
    preview: bool = False
    setup: bool = False  # the preview is of the whole screen


class Service:
    """Binds when it is made, so that subscribers can connect while the models load."""

    def __init__(self, publish: str, control: str, keys: str | None = None) -> None:
        self.stopping = threading.Event()
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._failures: list[BaseException] = []
        self._health_us, self._health = -_HEALTH_US, tuple[float | None, ...]((None, None))
        with ExitStack() as undo:
            undo.callback(self._context.destroy)
            key = KeyFolder(Path(keys)).own() if keys else None
            if keys:  # CURVE alone would admit any client
                from zmq.auth.thread import ThreadAuthenticator

                doorkeeper = ThreadAuthenticator(self._context)
                doorkeeper.start()
                undo.callback(doorkeeper.stop)
                doorkeeper.configure_curve_callback("cathedge", KeyFolder(Path(keys)))
            socket = bound(self._context, zmq.PUB, publish, key)
            self._publisher, self.endpoint = Publisher(socket), socket.getsockopt_string(zmq.LAST_ENDPOINT)
            undo.callback(self._publisher.close)
            self._router = undo.enter_context(bound(self._context, zmq.ROUTER, control, key))
            self._undo = undo.pop_all()

    def __enter__(self) -> "Service":
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def run(self, feeds: dict[str, Feed], backend: str) -> None:
        """Until every file has ended or `stopping` is set. A thread's failure is raised here."""
        lanes = {name: Lane(name, self._publisher, feed.pipeline.blank) for name, feed in feeds.items()}
        control = Control(self._router, lanes, self._publisher.stream_id)
        threads = [thread for name, feed in feeds.items() for thread in self._start(lanes[name], feed)]
        status_us = now_us()
        sys.setswitchinterval(_SWITCH_S)
        systemd.notify("READY=1")
        try:
            while not self.stopping.is_set() and any(thread.is_alive() for thread in threads):
                due_us = min(lane.keep_up() for lane in lanes.values())
                if now_us() >= status_us:
                    status_us = max(status_us + round(REPEAT_S * 1e6), now_us())
                    self._report(lanes, feeds, backend)
                    for name, lane in lanes.items():
                        lane.forget_if_idle(feeds[name].forget_after_s)
                    if all(lane.progresses() for lane in lanes.values()):
                        systemd.notify("WATCHDOG=1")
                control.serve(min(due_us, status_us, now_us() + _CHECK_US))
        finally:
            self.stopping.set()
            for lane in lanes.values():
                lane.end()
            self._report(lanes, feeds, backend)
            for thread in threads:
                thread.join(2.0)
            for feed in feeds.values():
                if feed.recorder:
                    feed.recorder.close()
        if self._failures:
            raise self._failures[0]

    def _report(self, lanes: dict[str, Lane], feeds: dict[str, Feed], backend: str) -> None:
        states = {
            name: lanes[name].status(feed.recorder.state if feed.recorder else "off") for name, feed in feeds.items()
        }
        if now_us() - self._health_us > _HEALTH_US:
            self._health_us, self._health = now_us(), (health.temperature_c(), health.cpu_mhz())
        source, (heat, clock) = states["a"].source if "a" in states else SourceState.NO_SIGNAL, self._health
        status = Status(source=source, backend=backend, lanes=states, temperature_c=heat, cpu_mhz=clock)
        self._publisher.publish("a", "status", status)

    def _start(self, lane: Lane, feed: Feed) -> list[threading.Thread]:
        previewer = Previewer(lane.name, self._publisher, feed.screen, feed.setup) if feed.preview else None

        def capture() -> None:
            _loop.capture(lane, feed.source, feed.screen, feed.loop, self.stopping)

        def track() -> None:
            _loop.track(lane, feed.pipeline, previewer)

        def end() -> None:
            lane.end()
            if previewer:
                previewer.close()

        yields = lane.name == ICE_LANE
        return [
            self._thread(f"capture {lane.name}", capture, lane.inbox.close, yields),
            self._thread(f"track {lane.name}", track, end, yields),
            *([self._thread(f"preview {lane.name}", previewer.run, previewer.close, True)] if previewer else []),
        ]

    def _thread(
        self, name: str, work: Callable[[], None], afterwards: Callable[[], None], yields: bool
    ) -> threading.Thread:
        """One that `yields` gives its core up to X-ray."""

        def guarded() -> None:
            try:
                if yields:
                    os.nice(_YIELDING)  # on Linux this holds for the calling thread alone
                work()
            except BaseException as error:
                self._failures.append(error)
                self.stopping.set()
            afterwards()

        thread = threading.Thread(None, guarded, name, daemon=True)
        thread.start()
        return thread
