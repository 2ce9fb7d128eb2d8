"""Tracking a source in step with its reading, so that no picture is dropped."""

import uuid
from collections.abc import Iterator
from itertools import chain, islice
from typing import Protocol, TypeVar

from msgspec import structs

from cathedge.capture.gate import Arrival, Intake
from cathedge.capture.screen import Screen
from cathedge.capture.source import Frame, Source
from cathedge.clock import now_us
from cathedge.protocol.messages import Message

M_co = TypeVar("M_co", bound=Message, covariant=True)


class Answering(Protocol[M_co]):
    def process(self, arrival: Arrival, alone: bool = False) -> M_co: ...


def track(source: Source, pipeline: Answering[M_co], screen: Screen) -> Iterator[tuple[Frame, M_co]]:
    """One message for each new picture."""
    intake, stream_id, seq = Intake(screen, source.is_video), uuid.uuid4().hex, 0
    frames = source.frames()
    ahead = [] if source.is_device else list(islice(frames, 2))
    for frame in chain(ahead, frames):
        if isinstance(frame, Frame) and (arrival := intake.take(frame, frame.captured_us or now_us())):
            message = pipeline.process(arrival, alone=len(ahead) == 1)
            yield frame, structs.replace(message, stream_id=stream_id, seq=seq, published_us=now_us())
            seq += 1
