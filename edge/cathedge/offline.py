"""Tracking a source in step with its reading, so that no picture is dropped."""

import uuid
from collections.abc import Iterator
from itertools import chain, islice

from msgspec import structs

from cathedge.capture.gate import Intake
from cathedge.capture.screen import Screen
from cathedge.capture.source import Frame, Source
from cathedge.clock import now_us
from cathedge.pipeline import Pipeline
from cathedge.protocol.messages import Tracks


def track(source: Source, pipeline: Pipeline, screen: Screen) -> Iterator[tuple[Frame, Tracks]]:
    """One message for each new picture."""
    intake, stream_id, seq = Intake(screen, source.is_video), uuid.uuid4().hex, 0
    frames = source.frames()
    ahead = [] if source.is_device else list(islice(frames, 2))
    for frame in chain(ahead, frames):
        if isinstance(frame, Frame) and (arrival := intake.take(frame, frame.captured_us or now_us())):
            tracks = pipeline.process(arrival, alone=len(ahead) == 1)
            yield frame, structs.replace(tracks, stream_id=stream_id, seq=seq, published_us=now_us())
            seq += 1
