# cython: language_level=3
"""A lane's two loops. Capture never waits for tracking, so tracking always starts on the newest picture."""

from msgspec.structs import replace

from cathedge.capture.gate import Intake
from cathedge.capture.source import DEFAULT_FPS, NoFrame
from cathedge.clock import now_us
from cathedge.errors import InputError
from cathedge.protocol.commands import EndCase
from cathedge.protocol.messages import Stages, Tracks
from cathedge.service.lane import Opening, Order


def capture(lane, source, screen, bint loop, stopping):
    cdef long long start_us = 0, due_us = 0, step_us = 1e6 / DEFAULT_FPS, captured_us, last_index
    cdef bint opening, is_device = source.is_device
    while True:
        intake, opening, last_index = Intake(screen, source.is_video), not is_device, -1
        for frame in source.frames():
            lane.captured_us = now_us()
            if isinstance(frame, NoFrame):
                lane.liveness.fault = frame.fault or lane.liveness.fault
            else:
                captured_us = frame.captured_us
                if not is_device:  # a file is played at its own pace
                    if opening:
                        start_us = max(due_us + step_us, now_us())
                    else:
                        step_us = start_us + <long long>(frame.time_s * 1e6) - due_us
                        lane.liveness.expect(step_us)
                    due_us = start_us + <long long>(frame.time_s * 1e6)
                    stopping.wait(max(due_us - now_us(), 0) / 1e6)
                    captured_us = now_us()
                lane.frames += 1
                lane.skipped += frame.index - last_index - 1
                last_index = frame.index
                take(lane, intake, frame, captured_us, opening, is_device)
                opening = False
                if not is_device:  # reading ahead at once would take a core from the tracker
                    stopping.wait(min(max(due_us + step_us // 4 - now_us(), 0), 20_000) / 1e6)
            if stopping.is_set():
                return
        if not loop:
            stopping.wait(min(step_us / 1e6, 1.0))  # the last frame has its time too
            return


cdef take(lane, intake, frame, long long captured_us, bint opening, bint is_device):
    try:
        arrival = intake.take(frame, captured_us)
    except InputError as error:
        if not is_device:
            raise
        lane.liveness.fault = str(error)  # the monitor's timing may change back
        return
    if arrival is None:
        lane.repeats += 1
    else:
        lane.liveness.note_picture(captured_us)
        lane.inbox.put(Opening(arrival) if opening else arrival)
    lane.liveness.fault = None


def track(lane, pipeline, previewer):
    while (work := lane.inbox.get()) is not None:
        lane.busy_since_us = started_us = now_us()
        if isinstance(work, Opening):
            pipeline.restart()
            work = work.arrival
        if isinstance(work, Order):
            if previewer and isinstance(work.command, EndCase):
                previewer.forget()
            obey(lane, pipeline, work)
        else:
            message = pipeline.process(work)
            if isinstance(message, Tracks):
                detected_us = pipeline.backend.detected_us
                detected_us = detected_us if (detected_us or 0) > started_us else None
                message = replace(message, stages=Stages(started_us, detected_us, now_us()))
            lane.answer(message, True)
            if previewer:
                previewer.show(work, message.source)
        lane.busy_since_us = None


cdef obey(lane, pipeline, order):
    try:
        if order.command.expires_us is not None and now_us() > order.command.expires_us:
            raise InputError("the command has expired")
        tracks = pipeline.apply(order.command)
    except InputError as error:
        order.done.set_exception(error)
        return
    if tracks is not None:
        lane.answer(tracks, False)
    order.done.set_result(None)
