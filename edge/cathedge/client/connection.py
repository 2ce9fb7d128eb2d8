"""Connecting to a box, and why a connection fails."""

import os
from pathlib import Path

import msgspec
import zmq

from cathedge.errors import InputError
from cathedge.files import read_text
from cathedge.protocol.keys import Key

KeyFile = str | os.PathLike[str] | None
REFUSALS = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL


class Connection:
    """`socket` reconnects by itself. `events` is readable when `problem` may have changed."""

    def __init__(self, context: "zmq.Context[zmq.Socket[bytes]]", kind: int, endpoint: str, key: KeyFile) -> None:
        own = _read_key(Path(key)) if key else None
        self.socket = socket = context.socket(kind)
        socket.linger, socket.ipv6 = 0, "[" in endpoint
        socket.heartbeat_ivl, socket.heartbeat_timeout = 1000, 3000  # notices a box that lost power
        if own:
            socket.curve_publickey, socket.curve_secretkey = own.public.encode(), own.secret.encode()
            socket.curve_serverkey = own.box.encode()
        self.events = socket.get_monitor_socket(REFUSALS | zmq.EVENT_HANDSHAKE_SUCCEEDED)
        self.endpoint, self.refusal, self._has_key = endpoint, "", bool(own)
        try:
            socket.connect(endpoint)
        except zmq.ZMQError:
            self.close()
            raise InputError(f"{endpoint}: an endpoint looks like tcp://127.0.0.1:5570") from None

    def read_event(self) -> None:
        event = int.from_bytes(self.events.recv_multipart()[0][:2], "little")
        if not event & REFUSALS:
            self.refusal = ""
        elif event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            self.refusal = f"{self.endpoint} refuses this key: it is not enrolled there, or has been revoked"
        elif self._has_key:
            self.refusal = f"{self.endpoint} does not know this key: it is for another box, or that box has no keys"
        else:
            self.refusal = f"{self.endpoint} needs a key (see cathedge enrol), or is not a cathedge service"

    def close(self) -> None:
        self.events.close(0)
        self.socket.close()


def _read_key(path: Path) -> Key:
    try:
        return msgspec.json.decode(read_text(path), type=Key)
    except msgspec.DecodeError:
        raise InputError(f"{path}: not a key file from cathedge enrol") from None
