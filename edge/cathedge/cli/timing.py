"""The commands that measure time."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option, Typer

from cathedge.cli import options
from cathedge.errors import InputError

if TYPE_CHECKING:
    from cathedge.latency.measures import Measures
    from cathedge.latency.playing import Plan
    from cathedge.profile import Profile

app = Typer()
_SCENE = "plain,seed=9,side=512,fps=15,pictures=16"


def _played(profile: "Profile", output: str | None, grabber: str | None, plan: "Plan") -> "Measures":
    import cv2

    from cathedge.capture.opening import open_source
    from cathedge.cli import setup
    from cathedge.latency import outputs, playing
    from cathedge.latency.measures import Measures
    from cathedge.latency.pattern import FIELD_MM, Pattern
    from cathedge.pipeline import Job
    from cathedge_export.fluoro.sources import film, parse

    cv2.setNumThreads(1)
    if bool(output) != bool(grabber):
        raise InputError("a cable needs both ends: give --output and --grabber")
    shown: outputs.Output | None = None
    if output and grabber:
        source, path, display = (
            open_source(grabber),
            f"cable from {output} to {grabber}",
            output.removeprefix("window:"),
        )
        if not (source.is_device and Path(grabber).exists()):
            raise InputError(f"{grabber}: not a video device")
        shown = None if display.isdecimal() else outputs.VideoOutput(Path(output))
    else:
        shown = loop = outputs.SoftwareLoop()
        source, path = loop.source(), "software loop, with no cable or grabber"
    pictures = [frame.picture for frame, _ in film(parse(f"{_SCENE},mm_per_px={FIELD_MM / 512}"))]
    with playing.own_box(source, lambda: setup.pipeline_for(profile, Job()), plan.inject_ms) as ear:
        shown = shown or outputs.Window(int(display))
        path += f"; a simulated {shown.size[0]}x{shown.size[1]} pattern at {plan.fps:g} a second"
        path += f"; {plan.inject_ms:g} ms injected" * bool(plan.inject_ms)
        return playing.play(ear, shown, Pattern(pictures, shown.size), plan, Measures(path, "shown"))


@app.command()
def latency(
    seconds: Annotated[float, Option(min=0.1, max=86_400, help="Of steady pictures.")] = 20,
    budget_ms: Annotated[float, Option(min=0.001, max=60_000, help="99% of pictures must come within this.")] = 100,
    output: Annotated[
        str | None, Option(metavar="DEVICE|window:N", help="Shows the pattern: a V4L2 output or a monitor.")
    ] = None,
    grabber: Annotated[str | None, Option(metavar="DEVICE", help="The other end of that cable.")] = None,
    watch: Annotated[str | None, Option(metavar="ENDPOINT", help="Listen to a running box instead.")] = None,
    control: options.ClientControl = None,
    key: options.Key = None,
    fps: Annotated[float, Option(min=1, max=60, help="Of the pattern.")] = 15,
    idle_seconds: Annotated[float, Option(min=0.5, max=3600, help="With the pedal up, in each trial.")] = 1,
    trials: Annotated[int, Option(min=0, max=1000, help="Of the pedal and of a fault.")] = 2,
    inject_ms: Annotated[float, Option(min=0, max=500, help="Holds each picture back, to prove the measurement.")] = 0,
    json: Annotated[Path | None, Option(metavar="FILE")] = None,
    rows: Annotated[Path | None, Option(metavar="FILE.csv", help="Every picture's times.")] = None,
    html: Annotated[Path | None, Option(metavar="FILE")] = None,
    compare: Annotated[Path | None, Option(metavar="FILE.json", help="An earlier report.")] = None,
    backend: options.Backend = None,
    config: options.Config = None,
) -> None:
    """Time pictures from the screen to a subscriber. Exits with 0 on a pass, 1 on a fail, 3 if inconclusive."""
    import math
    from contextlib import ExitStack

    from cathedge.cli import setup
    from cathedge.documents import read_document, readable_json
    from cathedge.files import replacing
    from cathedge.latency import playing, report, watching

    if html:
        from cathedge.latency.page import page
    if math.isnan(seconds + budget_ms + fps + idle_seconds + inject_ms):
        raise InputError("an option is not a number")
    if watch and (output or grabber or inject_ms):
        raise InputError("--watch plays nothing, so it takes no --output, --grabber or --inject-ms")
    setup.check_distinct([json, rows, html], [compare, config, key])
    earlier = read_document(compare, report.Report) if compare else None
    with ExitStack() as stack:
        json, rows, html = (path and stack.enter_context(replacing(path)) for path in (json, rows, html))
        if watch:
            measures = watching.watch(*options.endpoints(watch, control), key, seconds)
        else:
            plan = playing.Plan(seconds, fps, max(idle_seconds, 2.5 / fps), trials, inject_ms)
            measures = _played(setup.profile_with(config, {}, backend=backend), output, grabber, plan)
        figures = report.report_on(measures, budget_ms, () if output else ("shown",))
        for name, *cells in report.table(figures, earlier):
            print(f"{name:26}" + "".join(f"{cell:>12}" for cell in cells))
        print("", *(f"{name:26}{text}" for name, text in report.remarks(figures, earlier)), sep="\n")
        if json:
            json.write_bytes(readable_json(figures))
        if rows:
            report.write_rows(rows, measures)
        if html:
            html.write_text(page(figures, measures, earlier), "utf-8")
    raise Exit(report.EXIT_STATUS[figures.verdict])


@app.command()
def bench(
    only: Annotated[str | None, Option(metavar="PART", help="tracking, commands, service or workshop.")] = None,
    length: Annotated[float, Option(min=0.01, max=100, help="Scales every run; 1 takes about six minutes.")] = 1,
    seed: options.Seed = 40_000,
    json: Annotated[Path | None, Option(metavar="FILE")] = None,
    backend: options.Backend = None,
) -> None:
    """Time each feature on simulated input, beside its peers. Run it on an idle machine."""
    import os
    import tempfile
    from contextlib import ExitStack

    import msgspec

    from cathedge.cli import setup
    from cathedge.documents import readable_json
    from cathedge.files import replacing
    from cathedge_export.bench import commands, service, tracking, workshop
    from cathedge_export.bench.lines import Bench

    parts = {part.__name__.rpartition(".")[2]: part.lines for part in (tracking, commands, service, workshop)}
    if only and only not in parts:
        raise InputError(f"--only: there is no part {only!r}; there are {', '.join(parts)}")
    with ExitStack() as stack:
        draft, lines = json and stack.enter_context(replacing(json)), []
        runner, bundle = setup.models_for(setup.profile_with(None, {}, backend=backend))
        given = Bench(runner, bundle, Path(stack.enter_context(tempfile.TemporaryDirectory())), seed, length)
        print(f"simulated input, {len(os.sched_getaffinity(0))} cores, back end {runner.name}")
        for line in (line for name, part in parts.items() if only in (None, name) for line in part(given)):
            lines.append(line)
            print(line, flush=True)
        if draft:
            draft.write_bytes(readable_json(msgspec.to_builtins(lines, enc_hook=float)))
