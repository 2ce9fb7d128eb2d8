"""The commands for whoever installs the box."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from cathedge.cli import options
from cathedge.errors import InputError

app = Typer()


@app.command()
def doctor(
    config: options.Config = None,
    source: Annotated[str | None, Option(help=options.SOURCE_HELP)] = None,
    json: Annotated[bool, Option("--json", help="Print JSON instead of text.")] = False,
    bundle: Annotated[Path | None, Option(metavar="FILE.zip", help="Also write a support bundle.")] = None,
) -> None:
    """Check the profile, models, back end, inputs, ports, clock, heat and disk. Exits with 1 if any fails."""
    import msgspec

    from cathedge import doctor
    from cathedge.cli import setup

    try:
        profile = setup.profile_with(config, {"source": source})
        findings = [doctor.Finding("profile", True, str(config or "none given, so the defaults"))]
        findings += doctor.examine(profile, setup.source_of)
    except InputError as error:
        profile, findings = None, [doctor.Finding("profile", False, str(error), "mend it as docs/inputs.md describes")]
    for finding in [] if json else findings:
        print(f"{'ok' if finding.ok else 'FAILED':8}{finding.check:10}{finding.detail}")
        if finding.cure:
            print(f"{'':8}{'cure':10}{finding.cure}")
    if json:
        print(msgspec.json.encode(findings).decode())
    if bundle:
        doctor.write_support_bundle(bundle, findings, profile)
    raise Exit(0 if all(finding.ok for finding in findings) else 1)


@app.command()
def enrol(
    name: Annotated[str, Argument(help="Of the client, such as overlay-pc.")],
    keys: Annotated[Path, Option(metavar="FOLDER", help="The box's key folder, as in its profile.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="The client's key file; by default NAME.key.")] = None,
) -> None:
    """Make a key for a client on another machine, and allow it to connect."""
    from cathedge.service.keys import KeyFolder

    out = out or Path(f"{name}.key")
    KeyFolder(keys).enrol(name, out)
    print(f"{name} may now connect. Move {out} to it, and keep that file secret.")


@app.command()
def propose(
    source: Annotated[str, Argument(help="A device or a clip, showing live X-ray.")],
    measure: Annotated[
        tuple[float, float, float, float, float] | None,
        Option(metavar="X1 Y1 X2 Y2 MM", help="The ends of an object of known length at the heart's height."),
    ] = None,
) -> None:
    """Print a profile with the pane, masks and polarity that three seconds of X-ray suggest."""
    import math

    import msgspec

    from cathedge.capture.proposal import propose
    from cathedge.capture.source import first_seconds
    from cathedge.cli import setup

    xray: dict[str, object] = {"source": source if source.startswith("sim:") else str(Path(source).absolute())}
    if measure:
        xray["mm_per_px"] = round(measure[4] / max(math.dist(measure[:2], measure[2:4]), 1e-9), 4)
    screen = propose(
        frame.picture for frame in first_seconds(setup.source_of(setup.profile_with(None, xray).xray), 3.0)
    )
    print("# Check this: a mask that misses a name lets it into recordings.\nformat = 1\n\n[xray]")
    for key, value in (xray | {"pane": screen.pane, "masks": screen.masks, "inverted": screen.inverted}).items():
        print(key, "=", msgspec.json.encode(value).decode())  # these values are written alike in JSON and TOML


@app.command()
def replay(
    recording: Annotated[Path, Argument(help="An .mcap file from a profile's [record] folder.")],
    backend: options.Backend = "cpu",
    models: options.Models = None,
) -> None:
    """Track a recording again: one line of JSON for each picture. Exits with 1 if any differs from the recorded."""
    import sys

    import msgspec

    from cathedge.cli import setup
    from cathedge.pipeline import Pipeline
    from cathedge.service.recording import replay

    runner, bundle = setup.models_for(setup.profile_with(None, {}, backend=backend, models=models))
    pictures = differing = 0
    for now, then in replay(recording, lambda job: Pipeline(runner, bundle.judges, job)):
        print(msgspec.json.encode(msgspec.structs.replace(now, seq=pictures)).decode())
        pictures, differing = pictures + 1, differing + (now != then)
    print(f"{pictures} pictures, of which {differing} differ from the recording", file=sys.stderr)
    raise Exit(1 if differing else 0)


@app.command()
def board(config: options.Config = None) -> None:
    """Set the power mode and clocks that the profile asks for. Needs root; the unit runs it at each boot."""
    from cathedge.cli import setup

    if settings := setup.profile_with(config, {}).board:
        settings.apply()
