"""From options to a profile, and from a profile to sources and pipelines."""

from pathlib import Path

import cv2
import msgspec

from cathedge.capture.opening import open_source
from cathedge.capture.source import Source
from cathedge.documents import explain
from cathedge.errors import InputError
from cathedge.inference.backend import Backend
from cathedge.inference.bundle import Bundle
from cathedge.pipeline import Job, Pipeline
from cathedge.profile import Input, Profile, read_profile
from cathedge.service.service import Feed


def profile_with(config: Path | None, xray: dict[str, object], **box: object) -> Profile:
    """The profile, with each option that was given in place of its key, checked as if it stood in the file."""
    fields = msgspec.to_builtins(read_profile(config) if config else Profile())
    for table, options in ((fields["xray"], xray), (fields, box)):
        table.update({key: value for key, value in options.items() if value is not None})
    try:
        return msgspec.convert(fields, Profile)
    except msgspec.ValidationError as error:
        problem, _, key = explain(error, Profile).partition(" - at ")
        raise InputError(f"--{key.strip('`').removeprefix('xray.').replace('_', '-')}: {problem}") from None


def source_of(one: Input) -> Source:
    if one.source is None:
        raise InputError("no source: give --source, or a profile that names one")
    if one.source.startswith("sim:"):
        from cathedge_export.fluoro.sources import simulated_source

        return simulated_source(one.source.removeprefix("sim:"), one.fps)
    source = open_source(one.source, one.fps)
    if source.is_device and one.init:
        raise InputError(
            "an init file marks a file's first picture, and would be wrong for a device; send a start command"
        )
    return source


def models_for(profile: Profile) -> tuple[Backend, Bundle]:
    cv2.setNumThreads(1)  # its jobs here are too small to share out, and its threads would compete with the detector's
    bundle = profile.load_bundle()
    return profile.open_backend(bundle), bundle


def pipeline_for(profile: Profile, job: Job) -> Pipeline:
    backend, bundle = models_for(profile)
    return Pipeline(backend, bundle.judges, job)


def feed_for(profile: Profile, lane: str, loop: bool) -> Feed:
    one = profile.inputs[lane]
    job, source, forget_after_s = one.job(), source_of(one), 60 * profile.forget_after_minutes
    if not profile.record:
        return Feed(source, one, pipeline_for(profile, job), loop, forget_after_s)
    if source.is_device and not one.pane:
        raise InputError(
            "a device is recorded only with a `pane` in the profile, as the rest of a screen names the patient"
        )
    from cathedge.service.recording import RecordedPipeline, Recorder

    backend, bundle = models_for(profile)
    recorder = Recorder(Path(profile.record.folder), lane, int(profile.record.max_gb * 1e9))
    return Feed(source, one, RecordedPipeline(backend, bundle.judges, job, recorder), loop, forget_after_s, recorder)


def check_distinct(outputs: list[Path | None], inputs: list[str | Path | None]) -> None:
    taken = [Path(name).resolve() for name in inputs if name]
    for output in filter(None, outputs):
        if output.resolve() in taken:
            raise InputError(f"{output}: is also an input or another output of this command")
        taken.append(output.resolve())
