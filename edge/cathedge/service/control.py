"""The control socket: commands go to a lane's tracking thread, and their replies come back here."""

from collections import OrderedDict
from concurrent.futures import Future

import msgspec
import zmq

from cathedge.clock import now_us
from cathedge.documents import explain
from cathedge.errors import InputError
from cathedge.protocol.commands import Bookmark, Command, EndCase, Guide, Ping, Reply
from cathedge.protocol.kinds import ICE_LANE
from cathedge.service.lane import Lane, Order

_MOST_WAITING = 32
_REMEMBERED_IDS = 256
_DECODER: "msgspec.json.Decoder[Command]" = msgspec.json.Decoder(Command)


def _lane_of(command: Command, lanes: dict[str, Lane]) -> str:
    for_ice = isinstance(command, Guide | Bookmark) or (isinstance(command, EndCase) and list(lanes) == [ICE_LANE])
    return ICE_LANE if for_ice else command.lane


class Control:
    def __init__(self, router: "zmq.Socket[bytes]", lanes: dict[str, Lane], stream_id: str) -> None:
        self._socket, self._lanes, self._stream_id = router, lanes, stream_id
        self._waiting: list[tuple[list[bytes], Future[None]]] = []
        self._by_id: OrderedDict[str, Future[None]] = OrderedDict()

    def serve(self, until_us: int) -> None:
        """Waits for at most one command, and sends the replies that are ready."""
        timeout_ms = max(until_us - now_us() + 999, 0) // 1000
        if self._socket.poll(min(timeout_ms, 2) if self._waiting else timeout_ms):
            *envelope, body = self._socket.recv_multipart()
            self._waiting.append((envelope, self._accept(body)))
        for envelope, done in [entry for entry in self._waiting if entry[1].done()]:
            self._waiting.remove((envelope, done))
            error = done.exception()
            reply = Reply(ok=not error, error=str(error) if error else None, stream_id=self._stream_id, now_us=now_us())
            self._socket.send_multipart([*envelope, msgspec.json.encode(reply)])

    def _accept(self, body: bytes) -> "Future[None]":
        done: Future[None] = Future()
        try:
            command = self._check(body)
        except InputError as error:
            done.set_exception(error)
            return done
        if command.id in self._by_id:
            return self._by_id[command.id or ""]
        if isinstance(command, Ping):
            done.set_result(None)
            return done
        lane = _lane_of(command, self._lanes)
        if isinstance(command, EndCase) and ICE_LANE in self._lanes and lane != ICE_LANE:
            self._lanes[ICE_LANE].inbox.put(Order(command, Future()))
        if command.id:
            self._by_id[command.id] = done
            if len(self._by_id) > _REMEMBERED_IDS:
                self._by_id.popitem(last=False)
        self._lanes[lane].inbox.put(Order(command, done))
        return done

    def _check(self, body: bytes) -> Command:
        try:
            command = _DECODER.decode(body)
        except (ValueError, RecursionError) as error:
            raise InputError(explain(error, Command)[:300]) from None
        if command.stream_id not in (None, self._stream_id):
            raise InputError("the service has restarted since this command was made")
        if (lane := _lane_of(command, self._lanes)) not in self._lanes and not isinstance(command, Ping):
            raise InputError(f"there is no lane {lane!r}")
        if len(self._waiting) >= _MOST_WAITING:
            raise InputError("too many commands are waiting")
        return command
