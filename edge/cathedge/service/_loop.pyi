from threading import Event

from cathedge.capture.screen import Screen
from cathedge.capture.source import Source
from cathedge.pipeline import Pipeline
from cathedge.pose.pipeline import PosePipeline
from cathedge.service.lane import Lane
from cathedge.service.preview import Previewer

def capture(lane: Lane, source: Source, screen: Screen, loop: bool, stopping: Event) -> None:
    """Takes frames from the source, drops repeats, and leaves each new picture in the lane's inbox."""

def track(lane: Lane, pipeline: Pipeline | PosePipeline, previewer: Previewer | None) -> None:
    """Runs the pipeline on the inbox's pictures and commands, and publishes, until the inbox is closed."""
