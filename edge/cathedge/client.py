"""Subscribing to the service and sending it commands. Needs pyzmq and msgspec only."""

import threading
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import zmq

from cathedge.clock import now_us
from cathedge.protocol import messages
from cathedge.protocol.commands import Command, Ping, Reply
from cathedge.protocol.keys import Key
from cathedge.protocol.messages import CONTROL, PUBLISH, SILENCE_S, Message, Status, Tracks

M = TypeVar("M", bound=Message)
_DRIFT = 2e-4  # two clocks part by less than this


class CommandError(Exception):
    """The service refused a command, or did not answer in time."""


@dataclass(frozen=True, slots=True)
class _Received:
    message: Message
    expires_us: float  # on this machine's clock


def _connect(socket: "zmq.Socket[bytes]", endpoint: str, key: Path | None) -> None:
    if key:
        own = msgspec.json.decode(key.read_bytes(), type=Key)
        socket.curve_publickey, socket.curve_secretkey = own.public.encode(), own.secret.encode()
        socket.curve_serverkey = own.box.encode()
    socket.connect(endpoint)


class Subscriber:
    """Holds the newest message of each topic, for as long as it may be drawn.

    A thread reads all the time, so a slow caller never gets a backlog. Age is counted from when a message was
    published and not from when it arrived, so one that waited in a buffer is known to be old.
    """

    def __init__(
        self,
        endpoint: str = PUBLISH,
        topics: tuple[str, ...] = ("tracks", "b/tracks", "status"),
        key: Path | None = None,
    ) -> None:
        """`key` is the file from `cathedge enrol`, for a box that has keys."""
        self._context = zmq.Context()
        socket = self._context.socket(zmq.SUB)
        socket.linger, socket.heartbeat_ivl, socket.heartbeat_timeout = 0, 1000, 3000  # notices a box that lost power
        for topic in topics:
            socket.subscribe(f"{topic} ")
        _connect(socket, endpoint, key)
        self._arrived = threading.Condition()
        self._newest: dict[str, _Received] = {}
        self._given: dict[str, _Received] = {}
        threading.Thread(target=self._read, args=(socket,), name="cathedge subscriber", daemon=True).start()

    def tracks(self, lane: str = "a") -> Tracks | None:
        """The newest tracks, or None if the overlay must be hidden."""
        return self.newest(messages.topic_of(lane, "tracks"), Tracks)

    def status(self) -> Status | None:
        return self.newest("status", Status)

    def next_tracks(self, lane: str = "a", timeout_s: float = SILENCE_S) -> Tracks | None:
        """Waits for tracks that this method has not given yet; returns None if none come."""
        return self.wait(messages.topic_of(lane, "tracks"), Tracks, timeout_s)

    def newest(self, topic: str, kind: type[M]) -> M | None:
        received = self._newest.get(topic)
        if received and now_us() < received.expires_us and isinstance(received.message, kind):
            return received.message
        return None

    def wait(self, topic: str, kind: type[M], timeout_s: float) -> M | None:
        def fresh() -> M | None:
            return self.newest(topic, kind) if self._newest.get(topic) is not self._given.get(topic) else None

        with self._arrived:
            if message := self._arrived.wait_for(fresh, timeout_s):
                self._given[topic] = self._newest[topic]
            return message

    def close(self) -> None:
        self._context.term()

    def __enter__(self) -> "Subscriber":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self, socket: "zmq.Socket[bytes]") -> None:
        stream_id, offset_us, last_us = "", 0.0, 0
        with socket:
            while True:
                try:
                    decoded = messages.decode(socket.recv())
                except zmq.ContextTerminated:
                    return
                if decoded is None:
                    continue
                (topic, message), received_us = decoded, now_us()
                # The quickest message yet shows how this clock stands to the box's.
                delay_us = received_us - message.published_us
                drifted_us = offset_us + _DRIFT * (received_us - last_us)
                offset_us = min(delay_us, drifted_us) if message.stream_id == stream_id else delay_us
                stream_id, last_us = message.stream_id, received_us
                with self._arrived:
                    self._newest[topic] = _Received(message, message.published_us + offset_us + SILENCE_S * 1e6)
                    self._arrived.notify_all()


def send(command: Command, endpoint: str = CONTROL, timeout_s: float = 2.0, key: Path | None = None) -> Reply:
    """Carries out a command within `timeout_s`, or raises CommandError. It is never started after that time."""
    deadline_us = now_us() + int(timeout_s * 1e6)
    context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()
    with context.socket(zmq.REQ) as socket:
        socket.linger = 0
        _connect(socket, endpoint, key)

        def ask(request: Command) -> Reply:
            socket.send(msgspec.json.encode(request))
            if not socket.poll(max(deadline_us - now_us(), 0) // 1000):
                hint = "the key is another box's or has been revoked" if key else "it needs a key"
                raise CommandError(f"no answer from {endpoint} within {timeout_s:g} s: it is not running, or {hint}")
            reply = msgspec.json.decode(socket.recv(), type=Reply)
            if not reply.ok:
                raise CommandError(reply.error)
            return reply

        box = ask(Ping())
        bounds: dict[str, Any] = {
            "id": command.id or uuid.uuid4().hex,
            "stream_id": command.stream_id or box.stream_id,
            "expires_us": command.expires_us or box.now_us + deadline_us - now_us(),
        }
        return ask(msgspec.structs.replace(command, **bounds))
