"""A grabber as an endless source: it says when it has no frames, and comes back by itself."""

import errno
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from cathedge.arrays import Picture
from cathedge.capture._v4l2 import Device
from cathedge.capture.formats import READABLE, READABLE_IN_COLOUR, Layout
from cathedge.capture.source import Frame, NoFrame, Source, check_size
from cathedge.clock import now_us
from cathedge.errors import InputError

_POLL_MS = 50
_STALLED_US = 300_000
_RESTART_US = 1_500_000  # grabbers take about a second to give their first frame
_RETRY_S = 0.2
_SIGNAL_CHECK_US = 100_000
_OLDEST_STAMP_US = 10_000_000  # an older one is from another clock
_HOPELESS = (errno.ENOTTY, errno.EBUSY, errno.EACCES)


@dataclass(slots=True)
class Stamps:
    """Drivers give zero, backward and future stamps. Only a possible one is believed."""

    last_us: int = 0

    def checked(self, stamp_us: int, read_us: int) -> int:
        possible = max(self.last_us, read_us - _OLDEST_STAMP_US) < stamp_us <= read_us
        self.last_us = stamp_us if possible else read_us
        return self.last_us


def open_device(path: Path, colour: bool = False) -> Source:
    """A device that is unplugged or has no signal is waited for; one that can never work is refused now."""
    try:
        Device(path, READABLE_IN_COLOUR if colour else READABLE).close()
    except OSError as error:
        if error.errno in _HOPELESS:
            raise InputError(f"{path}: {error.strerror}") from None
    return Source(lambda: _frames(path, colour), is_video=True, is_device=True)


def _frames(path: Path, colour: bool) -> Iterator[Frame | NoFrame]:
    stamps, index = Stamps(), 0
    while True:
        try:
            with closing(Device(path, READABLE_IN_COLOUR if colour else READABLE)) as device:
                check_size(path, device.width, device.height)
                for item in _stream(device, stamps, index, colour):
                    index = item.index + 1 if isinstance(item, Frame) else index
                    yield item
        except (OSError, InputError) as error:
            yield NoFrame(f"{path}: {error.strerror}" if isinstance(error, OSError) else str(error))
            time.sleep(_RETRY_S)


def _stream(device: Device, stamps: Stamps, index: int, colour: bool) -> Iterator[Frame | NoFrame]:
    """Frame indices go on from `index`, and leave gaps where the driver's sequence numbers do."""
    layout = Layout(device.fourcc, device.width, device.height, device.stride, device.limited)
    heard_us, checked_us, last_sequence = now_us(), 0, None

    def convert(data: memoryview) -> tuple[Picture, Picture | None] | None:
        grey = layout.grey(data)
        return None if grey is None else (grey, layout.saturation(data) if colour else None)

    while True:
        read, read_us = device.read(_POLL_MS, convert), now_us()
        if read_us - checked_us > _SIGNAL_CHECK_US:
            checked_us = read_us
            if not device.has_signal():  # frames keep coming without one, as noise
                raise OSError(errno.ENOLINK, "no usable signal on the cable")
        if read is None or read[1] == last_sequence:
            if read_us - heard_us > _RESTART_US:
                raise OSError(errno.ETIMEDOUT, "the grabber has stalled")
            yield NoFrame("the grabber has stalled" if read_us - heard_us > _STALLED_US else None)
            continue
        (picture, saturation), sequence, stamp_us = read
        if last_sequence is not None:
            index += max(sequence - last_sequence, 1)
        heard_us, last_sequence, captured_us = read_us, sequence, stamps.checked(stamp_us, read_us)
        yield Frame(picture, index, captured_us / 1e6, captured_us=captured_us, saturation=saturation)
