"""Where the pattern is shown. Each output's `ready` takes its time, and returns the quick call that shows a picture."""

import fcntl
import mmap
import os
import select
import struct
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

import numpy as np

from cathedge.arrays import Picture
from cathedge.capture.source import Frame, NoFrame, Source
from cathedge.clock import now_us
from cathedge.errors import InputError


class Output(Protocol):
    size: tuple[int, int]

    def ready(self, picture: Picture) -> Callable[[], object]: ...


class SoftwareLoop:
    """A grabber's ring of buffers, in memory that a forked box shares."""

    size = (1024, 1024)
    _SLOTS, _TICKET = 32, struct.Struct("qq")

    def __init__(self) -> None:
        memory = mmap.mmap(-1, self._SLOTS * self.size[0] * self.size[1])
        self._ring = np.frombuffer(memory, np.uint8).reshape(self._SLOTS, *self.size[::-1])
        (self._reading, self._writing), self._count = os.pipe(), 0

    def ready(self, picture: Picture) -> Callable[[], object]:
        self._count += 1
        self._ring[self._count % self._SLOTS] = picture
        return lambda: os.write(self._writing, self._TICKET.pack(self._count, now_us()))

    def source(self) -> Source:
        def frames() -> Iterator[Frame | NoFrame]:
            while True:
                if select.select([self._reading], [], [], 0.05)[0]:
                    count, stamp_us = self._TICKET.unpack(os.read(self._reading, self._TICKET.size))
                    yield Frame(self._ring[count % self._SLOTS].copy(), count, stamp_us / 1e6, captured_us=stamp_us)
                else:
                    yield NoFrame(None)

        return Source(frames, is_video=True, is_device=True)


class VideoOutput:
    """A single-planar V4L2 output, at the size that it is set to."""

    _FORMAT = struct.Struct("I4xII4sII180x")  # struct v4l2_format on a 64-bit machine
    _GET, _SET, _OUTPUT, _PROGRESSIVE = 0xC0D05604, 0xC0D05605, 2, 1

    def __init__(self, path: Path) -> None:
        try:
            self._device = os.open(path, os.O_RDWR)
            _, width, height, fourcc, _, _ = self._ask(self._GET, 0, 0, b"")
            _, width, height, self._fourcc, _, self._stride = self._ask(
                self._SET, width, height, fourcc if fourcc == b"GREY" else b"YUYV"
            )
        except OSError as error:
            raise InputError(f"{path}: not a usable V4L2 output: {error.strerror}") from None
        if self._fourcc not in (b"GREY", b"YUYV"):
            raise InputError(f"{path}: shows neither GREY nor YUYV")
        self.size = width, height

    def _ask(self, request: int, width: int, height: int, fourcc: bytes) -> tuple[int, int, int, bytes, int, int]:
        asked = self._FORMAT.pack(self._OUTPUT, width, height, fourcc, self._PROGRESSIVE, 0)
        return self._FORMAT.unpack(fcntl.ioctl(self._device, request, asked))

    def ready(self, picture: Picture) -> Callable[[], object]:
        rows, step = np.full((self.size[1], self._stride), 128, np.uint8), 1 if self._fourcc == b"GREY" else 2
        rows[:, : step * self.size[0] : step] = picture if step == 1 else 16 + picture.astype(np.uint16) * 219 // 255
        return lambda: os.write(self._device, rows.data)


class Window:
    """A whole monitor, through SDL."""

    def __init__(self, display: int) -> None:
        os.environ["PYGAME_HIDE_SUPPORT_PROMPT"] = "1"
        import pygame

        self._pygame = pygame
        try:
            pygame.display.init()
            if display >= pygame.display.get_num_displays():
                raise InputError(f"there is no display {display}; they are numbered from 0")
            self.surface = pygame.display.set_mode((0, 0), pygame.FULLSCREEN, display=display)
        except pygame.error as error:
            raise InputError(f"no window can be opened: {error}") from None
        pygame.mouse.set_visible(False)
        self.size = self.surface.get_size()

    def ready(self, picture: Picture) -> Callable[[], object]:
        pygame = self._pygame
        if any(
            event.type == pygame.QUIT or getattr(event, "key", None) == pygame.K_ESCAPE for event in pygame.event.get()
        ):
            raise KeyboardInterrupt
        image = pygame.image.frombuffer(picture.tobytes(), self.size, "P")
        image.set_palette([(grey, grey, grey) for grey in range(256)])
        self.surface.blit(image, (0, 0))
        return lambda: pygame.display.flip()


def sleep_until(due_us: float) -> None:
    time.sleep(max(due_us - now_us(), 0) / 1e6)
