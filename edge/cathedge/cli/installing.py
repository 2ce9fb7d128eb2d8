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
