"""The commands that track."""

import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from cathedge.cli import options
from cathedge.errors import InputError

app = Typer()


@app.command()
def track(
    source: Annotated[str, Argument(help=options.SOURCE_HELP)],
    init: options.Init = None,
    mm_per_px: options.Scale = None,
    fps: options.Fps = None,
    out: Annotated[Path | None, Option(metavar="FILE.jsonl", help="By default, standard output.")] = None,
    video: Annotated[
        Path | None, Option(metavar="FILE.mp4", help="Also write the pictures with their overlay.")
    ] = None,
    backend: options.Backend = None,
    models: options.Models = None,
    config: options.Config = None,
) -> None:
    """Track a file as fast as it can be read: one line of JSON for each X-ray picture."""
    import msgspec

    from cathedge import offline, overlay
    from cathedge.cli import setup
    from cathedge.files import replacing

    xray = {"source": source, "init": init, "mm_per_px": mm_per_px, "fps": fps}
    profile = setup.profile_with(config, dict(xray), backend=backend, models=models)
    setup.check_distinct([out, video], [source, profile.xray.init, config])
    job, frames = profile.xray.job(), setup.source_of(profile.xray)
    if frames.is_device and not Path(source).exists():
        raise InputError(f"{source}: No such file or directory")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        lines = stack.enter_context(stack.enter_context(replacing(out)).open("wb")) if out else sys.stdout.buffer
        add_picture = None
        if video:
            from cathedge.movie import writing_movie

            add_picture = stack.enter_context(writing_movie(video))
        try:
            start_s = None
            for frame, tracks in offline.track(frames, setup.pipeline_for(profile, job), job.screen):
                lines.write(msgspec.json.encode(tracks) + b"\n")
                lines.flush()
                if add_picture:
                    start_s = frame.time_s if start_s is None else start_s
                    add_picture(overlay.draw(frame.picture, tracks), frame.time_s - start_s)
        except KeyboardInterrupt:
            if not frames.is_device:  # a device has no other end
                raise


@app.command()
def run(
    config: options.Config = None,
    source: Annotated[str | None, Option(help=options.SOURCE_HELP)] = None,
    init: options.Init = None,
    mm_per_px: options.Scale = None,
    fps: options.Fps = None,
    loop: Annotated[bool, Option("--loop", help="Start a file afresh at its end.")] = False,
    publish: Annotated[str | None, Option(metavar="ENDPOINT", help="By default tcp://127.0.0.1:5570.")] = None,
    control: Annotated[str | None, Option(metavar="ENDPOINT", help="By default tcp://127.0.0.1:5571.")] = None,
    backend: options.Backend = None,
    models: options.Models = None,
) -> None:
    """Run the service: track a live input and publish over ZeroMQ. A file is played at its own pace."""
    from cathedge.cli import setup
    from cathedge.service.service import Service

    xray = {"source": source, "init": init, "mm_per_px": mm_per_px, "fps": fps}
    profile = setup.profile_with(config, dict(xray), backend=backend, models=models, publish=publish, control=control)
    with Service(profile.publish, profile.control, profile.keys) as service:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: service.stopping.set())
        feeds = {lane: setup.feed_for(profile, lane, loop) for lane in profile.inputs}
        running_on = feeds["a"].pipeline.backend.name
        print(f"publishing on {profile.publish}, commands on {profile.control}, back end {running_on}", flush=True)
        service.run(feeds, running_on)


@app.command()
def schema() -> None:
    """Print the JSON Schema of the messages, the commands and the init file."""
    from cathedge.protocol.schema import schema

    sys.stdout.buffer.write(schema())
