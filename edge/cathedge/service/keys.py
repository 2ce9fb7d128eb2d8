"""A box's key folder: its own pair, and one public key for each client that may connect."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import msgspec
import zmq

from cathedge.documents import read_document
from cathedge.errors import InputError
from cathedge.files import make_folder
from cathedge.protocol.keys import Key


@dataclass(frozen=True, slots=True)
class KeyFolder:
    path: Path

    def own(self) -> Key:
        if not (self.path / "box.key").exists():
            raise InputError(f"{self.path}: no keys here yet; run cathedge enrol NAME --keys {self.path}")
        return read_document(self.path / "box.key", Key)

    def enrol(self, name: str, out: Path) -> None:
        """Makes a client's key file, and at the first call the box's own key."""
        if not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise InputError(f"{name!r}: a client's name is up to 64 letters, digits, dots and dashes")
        listed = self.path / "clients" / name
        for path, cure in ((listed, "delete it to revoke that client"), (out, "name another file with --out")):
            if path.exists():
                raise InputError(f"{path}: exists already; {cure}")
        make_folder(listed.parent)
        if not (self.path / "box.key").exists():
            _write_secret(self.path / "box.key", _new_key(), 0o640)  # the service reads it through its group
        key = _new_key(self.own().public)
        _write_secret(out, key, 0o600)
        listed.write_text(key.public + "\n")

    def callback(self, domain: str, key: bytes) -> bool:
        """pyzmq asks this at each connection, so enrolling and revoking need no restart."""
        if key.decode() == self.own().public:  # cathedge doctor, on the box itself
            return True
        return any(path.read_bytes().strip() == key for path in self.path.glob("clients/*") if path.is_file())


def _new_key(box: str | None = None) -> Key:
    public, secret = zmq.curve_keypair()
    return Key(public=public.decode(), secret=secret.decode(), box=box or public.decode())


def _write_secret(path: Path, key: Key, mode: int) -> None:
    try:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(msgspec.json.encode(key) + b"\n")
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
