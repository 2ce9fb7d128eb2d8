"""Pictures and commands in, messages out. No clock, socket or thread."""

from collections import OrderedDict
from dataclasses import dataclass

import numpy as np

from cathedge.arrays import Picture, Points
from cathedge.capture.field import ViewWatch, overview, shows_anatomy
from cathedge.capture.gate import Arrival
from cathedge.capture.screen import Screen
from cathedge.errors import InputError
from cathedge.inference.backend import Backend
from cathedge.inference.bundle import Judges
from cathedge.protocol import commands
from cathedge.protocol.commands import Command, Init, Marks
from cathedge.protocol.kinds import MAX_CATHETERS, SourceState, TrackState
from cathedge.protocol.messages import Catheter, Motion, Outline, Point, Tracks
from cathedge.tracking.motion import Compensator
from cathedge.tracking.sighting import Exposure
from cathedge.tracking.track import Report
from cathedge.tracking.tracker import Tracker

_HISTORY_BYTES, _HISTORY_PICTURES = 32 << 20, 512  # of recent pictures, which a command may name


@dataclass(frozen=True, slots=True)
class Job:
    """What to track, and what is known of the input."""

    init: Init | None = None  # with none, catheters are found
    mm_per_px: float | None = None
    screen: Screen = Screen()  # noqa: RUF009 (it is frozen)


@dataclass(slots=True)
class _Reference:
    name: str
    outlines: list[Outline]
    compensator: Compensator | None = None  # until the catheter is first valid
    valid: bool = False


class Pipeline:
    blank = Tracks(frame=0, captured_us=0, size=(0, 0), mm_per_px=None, catheters=[])

    def __init__(self, backend: Backend, judges: Judges, job: Job) -> None:
        self.backend, self._judges, self._job = backend, judges, job
        self.restart()

    def restart(self) -> None:
        """As before the first picture."""
        self._init, self._mm_per_px = self._job.init, self._job.mm_per_px
        self._forget(find=self._init is None)

    def begin_at(self, arrival: Arrival, catheters: list[Marks]) -> Tracks:
        """Starts afresh on this picture, with these catheters only. Bad marks are refused, and change nothing."""
        for marks in catheters:
            self._in_picture(marks, self._job.screen.develop(arrival.pane))
        if len(catheters) > MAX_CATHETERS:
            raise InputError(f"at most {MAX_CATHETERS} catheters are tracked")
        self._init = Init(catheters=catheters)
        self._forget(find=False)
        return self.process(arrival, alone=True)

    def _forget(self, find: bool) -> None:
        self._tracker, self._watch = Tracker(self.backend, self._judges, find), ViewWatch()
        self._history: OrderedDict[int, Exposure] = OrderedDict()
        self._pinned: dict[int, Exposure] = {}
        self._reference: _Reference | None = None
        self._reports: list[Report] = []
        self._arrival: Arrival | None = None
        self._exposure: Exposure | None = None
        self._source = SourceState.NO_SIGNAL

    def process(self, arrival: Arrival, alone: bool = False) -> Tracks:
        """`alone` says that the source has no other picture."""
        self._arrival = arrival
        if arrival.replayed:
            self._source = SourceState.REPLAY
            return self._message(arrival)
        frame, picture = arrival.frame, self._job.screen.develop(arrival.pane)
        view = overview(picture)
        resized = self._exposure is not None and self._exposure.picture.shape != picture.shape
        changed = resized or self._watch.changed(view, frame.time_s)
        if changed:
            self._mm_per_px, self._reference = None, None
            self._history.clear()
            self._pinned.clear()
        exposure = Exposure(picture, frame.time_s, view.opening, self._mm_per_px or frame.mm_per_px, changed)
        self._remember(frame.index, exposure)
        if init := self._init:
            self._init = None
            for marks in init.catheters:
                self._start(marks, exposure)
            self._reference = _Reference(init.reference, init.outlines) if init.reference else None
        self._reports = self._tracker.update(exposure)
        if alone:
            self._reports = self._tracker.reports(frame.time_s, final=True)
        in_sight = any(report.state is TrackState.TRACKING for report in self._reports)
        self._source = SourceState.LIVE if in_sight or shows_anatomy(view) else SourceState.NO_SIGNAL
        self._follow_reference(exposure)
        return self._message(arrival)

    def apply(self, command: Command) -> Tracks | None:
        """Raises InputError to refuse. Returns the newest picture's message as it now stands."""
        match command:
            case commands.Start(catheter=marks, frame=frame):
                self._start(marks, self._picture(frame))
                self._delist(marks.name)
            case commands.Drop(name=name):
                self._report(name)
                self._tracker.drop(name)
                self._delist(name)
            case commands.Pin(frame=frame):
                self._pinned = {frame: self._picture(frame)}
            case commands.SetReference(name=name, outlines=outlines):
                report = self._report(name)
                if self._source is not SourceState.LIVE or not _shows_proximal(report):
                    raise InputError(f"the proximal electrode of {name!r} is not tracked in the newest picture")
                self._reference = _Reference(name, outlines)
                self._follow_reference(self._picture(None))
            case commands.SetOutlines(outlines=outlines):
                if self._reference is None:
                    raise InputError("outlines need a reference; set one first")
                self._reference.outlines = outlines
            case commands.EndCase():
                arrival, source, self._init = self._arrival, self._source, None
                self._forget(find=self._job.init is None)
                self._source = source
                return self._message(arrival) if arrival else None
        return self._message(self._arrival) if self._arrival else None

    def _start(self, marks: Marks, exposure: Exposure) -> None:
        self._tracker.start(marks.name, self._in_picture(marks, exposure.picture), exposure)

    def _in_picture(self, marks: Marks, picture: Picture) -> Points:
        points = self._job.screen.from_source(np.array(marks.points))
        height, width = picture.shape
        for (x, y), given in zip(points.tolist(), marks.points, strict=True):
            if not (-0.5 <= x <= width - 0.5 and -0.5 <= y <= height - 0.5):
                area = "X-ray pane" if self._job.screen.pane else f"{width}x{height} picture"
                raise InputError(f"catheter {marks.name!r}: the point {list(given)} is outside the {area}")
        return points

    def _delist(self, name: str) -> None:
        """After a catheter was started or dropped, nothing that was known of that name holds."""
        if self._reference and self._reference.name == name:
            self._reference = None
        self._reports = self._tracker.reports(self._picture(None).time_s)

    def _report(self, name: str) -> Report:
        for report in self._reports:
            if report.name == name:
                return report
        raise InputError(f"there is no catheter {name!r}")

    def _remember(self, index: int, exposure: Exposure) -> None:
        self._exposure = self._history[index] = exposure
        while len(self._history) > min(max(_HISTORY_BYTES // exposure.picture.size, 2), _HISTORY_PICTURES):
            self._history.popitem(last=False)

    def _picture(self, frame: int | None) -> Exposure:
        exposure = self._exposure if frame is None else self._history.get(frame) or self._pinned.get(frame)
        if exposure is None:
            raise InputError(
                "there is no picture yet" if frame is None else f"the picture of frame {frame} is not held"
            )
        return exposure

    def _follow_reference(self, exposure: Exposure) -> None:
        if not (reference := self._reference):
            return
        report = next((report for report in self._reports if report.name == reference.name), None)
        reference.valid = report is not None and _shows_proximal(report)
        if report and reference.valid:
            position = self._job.screen.to_source(report.electrodes[-1])
            reference.compensator = reference.compensator or Compensator(position)
            reference.compensator.update(position, exposure.time_s, self._tracker.scale.mm_per_px)

    def _message(self, arrival: Arrival) -> Tracks:
        height, width = arrival.frame.picture.shape
        tracks = Tracks(
            source=self._source,
            frame=arrival.frame.index,
            captured_us=arrival.captured_us,
            size=(width, height),
            mm_per_px=self._mm_per_px or arrival.frame.mm_per_px,
            catheters=[self._catheter(report) for report in self._reports],
            motion=_motion(self._reference) if self._reference else None,
        )
        return tracks if self._source is SourceState.LIVE else tracks.withdrawn(self._source)

    def _catheter(self, report: Report) -> Catheter:
        return Catheter(
            name=report.name,
            kind=report.kind,
            state=report.state,
            valid=report.state is TrackState.TRACKING,
            confidence=round(report.confidence, 3),
            score=round(report.score, 3),
            electrodes=_points(self._job.screen.to_source(report.electrodes)),
            seen=report.seen.tolist(),
        )


def _shows_proximal(report: Report) -> bool:
    return report.state is TrackState.TRACKING and bool(report.seen[-1])


def _points(points: Points) -> list[Point]:
    return [(x, y) for x, y in points.round(2).tolist()]


def _motion(reference: _Reference) -> Motion | None:
    if not (compensator := reference.compensator):
        return None
    whole = compensator.shift
    shift, breathing, heartbeat = _points(np.array([whole, compensator.breathing, whole - compensator.breathing]))
    return Motion(
        catheter=reference.name,
        valid=reference.valid and not compensator.displaced,
        displaced=compensator.displaced,
        shift=shift,
        breathing=breathing,
        heartbeat=heartbeat,
        picture_from_reference=((1.0, 0.0, shift[0]), (0.0, 1.0, shift[1])),
        outlines=[Outline(one.name, _points(np.reshape(one.points, (-1, 2)) + whole)) for one in reference.outlines],
    )
