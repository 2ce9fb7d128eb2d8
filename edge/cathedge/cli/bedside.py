"""The commands that track."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from cathedge.cli import options
from cathedge.errors import InputError

app = Typer()

Source = Annotated[str, Argument(help=options.SOURCE_HELP)]
Lines = Annotated[Path | None, Option(metavar="FILE.jsonl", help="By default, standard output.")]
Simulated = Annotated[bool, Option("--simulated", help="The ICE source is simulated, so its poses may be valid.")]


@contextmanager
def _writing_lines(
    out: Path | None, source: str, is_device: bool
) -> Iterator[tuple[Callable[[object], None], ExitStack]]:
    """Yields `write(message)`, and a stack for other outputs that are to be kept if, and only if, the lines are."""
    import msgspec

    from cathedge.files import replacing

    if is_device and not Path(source).exists():
        raise InputError(f"{source}: No such file or directory")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        lines = stack.enter_context(stack.enter_context(replacing(out)).open("wb")) if out else sys.stdout.buffer

        def write(message: object) -> None:
            lines.write(msgspec.json.encode(message) + b"\n")
            lines.flush()

        try:
            yield write, stack
        except KeyboardInterrupt:
            if not is_device:  # a device has no other end
                raise


@app.command()
def track(
    source: Source,
    init: options.Init = None,
    mm_per_px: options.Scale = None,
    fps: options.Fps = None,
    out: Lines = None,
    video: Annotated[
        Path | None, Option(metavar="FILE.mp4", help="Also write the pictures with their overlay.")
    ] = None,
    backend: options.Backend = None,
    models: options.Models = None,
    config: options.Config = None,
) -> None:
    """Track a file as fast as it can be read: one line of JSON for each X-ray picture."""
    from cathedge import offline, overlay
    from cathedge.cli import setup

    xray = {"source": source, "init": init, "mm_per_px": mm_per_px, "fps": fps}
    profile = setup.profile_with(config, dict(xray), backend=backend, models=models)
    setup.check_distinct([out, video], [source, profile.xray.init, config])
    job, frames = profile.xray.job(), setup.source_of(profile.xray)
    with _writing_lines(out, source, frames.is_device) as (write, outputs):
        add_picture, start_s = None, None
        if video:
            from cathedge.movie import writing_movie

            add_picture = outputs.enter_context(writing_movie(video))
        for frame, tracks in offline.track(frames, setup.pipeline_for(profile, job), job.screen):
            write(tracks)
            if add_picture:
                start_s = frame.time_s if start_s is None else start_s
                add_picture(overlay.draw(frame.picture, tracks), frame.time_s - start_s)


@app.command()
def pose(
    source: Source,
    simulated: Simulated = False,
    fps: options.Fps = None,
    out: Lines = None,
    backend: options.Backend = None,
    models: options.Models = None,
    config: options.Config = None,
) -> None:
    """Estimate an ICE catheter's pose in a file: one line of JSON for each ultrasound picture."""
    from cathedge import offline
    from cathedge.cli import setup

    ice = {"source": source, "simulated": simulated or None, "fps": fps, "models": models}
    profile = setup.profile_with(config, {}, dict(ice), backend=backend)
    setup.check_distinct([out], [source, config])
    frames = setup.source_of(profile.ice)
    with _writing_lines(out, source, frames.is_device) as (write, _):
        for _frame, message in offline.track(frames, setup.pose_pipeline_for(profile)[1], profile.ice):
            write(message)


@app.command()
def run(
    config: options.Config = None,
    source: Annotated[str | None, Option(help=options.SOURCE_HELP)] = None,
    ice_source: Annotated[str | None, Option(help="The same, for intracardiac ultrasound.")] = None,
    simulated: Simulated = False,
    init: options.Init = None,
    mm_per_px: options.Scale = None,
    fps: options.Fps = None,
    loop: Annotated[bool, Option("--loop", help="Start a file afresh at its end.")] = False,
    preview: Annotated[bool, Option("--preview", help="Also publish the masked pane, for a viewer.")] = False,
    set_up: Annotated[bool, Option("--setup", help="Preview the whole screen, on loopback, to mark its pane.")] = False,
    publish: options.Publish = None,
    control: options.Control = None,
    backend: options.Backend = None,
    models: options.Models = None,
) -> None:
    """Run the service: track live inputs and publish over ZeroMQ. A file is played at its own pace."""
    from cathedge.cli import setup
    from cathedge.cli.feeds import feeds_for
    from cathedge.service.service import Service

    xray = {"source": source, "init": init, "mm_per_px": mm_per_px, "fps": fps}
    box = {"backend": backend, "models": models, "publish": publish, "control": control, "preview": preview or None}
    profile = setup.profile_with(config, dict(xray), {"source": ice_source, "simulated": simulated or None}, **box)
    with Service(profile.publish, profile.control, profile.keys) as service:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: service.stopping.set())
        feeds, running_on = feeds_for(profile, loop, set_up)
        print(f"publishing on {profile.publish}, commands on {profile.control}, back end {running_on}", flush=True)
        service.run(feeds, running_on)


@app.command()
def schema() -> None:
    """Print the JSON Schema of the messages, the commands and the init file."""
    from cathedge.protocol.schema import schema

    sys.stdout.buffer.write(schema())
