"""From options to a profile, and from a profile to sources and pipelines."""

import ctypes
import gc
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
from cathedge.pose.pipeline import PosePipeline
from cathedge.profile import IceInput, Input, Profile, read_profile

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def profile_with(
    config: Path | None, xray: dict[str, object], ice: dict[str, object] | None = None, **box: object
) -> Profile:
    """The profile, with each option that was given in place of its key, checked as if it stood in the file."""
    fields = msgspec.to_builtins(read_profile(config) if config else Profile())
    for table, options in ((fields["xray"], xray), (fields["ice"], ice or {}), (fields, box)):
        table.update({key: value for key, value in options.items() if value is not None})
    try:
        return msgspec.convert(fields, Profile)
    except msgspec.ValidationError as error:
        problem, _, key = explain(error, Profile).partition(" - at ")
        raise InputError(
            f"--{key.strip('`').removeprefix('xray.').removeprefix('ice.').replace('_', '-')}: {problem}"
        ) from None


def source_of(one: Input | IceInput) -> Source:
    if one.source is None:
        raise InputError("no source: give --source, or a profile that names one")
    if one.source.startswith("sim:ice"):
        from cathedge_export.ice.sources import simulated_ice

        return simulated_ice(one.source.removeprefix("sim:"), one.fps)
    if one.source.startswith("sim:"):
        from cathedge_export.fluoro.sources import simulated_source

        return simulated_source(one.source.removeprefix("sim:"), one.fps)
    source = open_source(one.source, one.fps, colour=isinstance(one, IceInput))
    if source.is_device and isinstance(one, Input) and one.init:
        raise InputError(
            "an init file marks a file's first picture, and would be wrong for a device; send a start command"
        )
    return source


def _steady() -> None:
    """Keeps libraries from adding to a picture's time."""
    cv2.setNumThreads(1)  # its jobs here are too small to share out, and its threads would compete with the detector's
    for setting, size in ((_M_MMAP_THRESHOLD, 32 << 20), (_M_TRIM_THRESHOLD, 64 << 20)):
        ctypes.CDLL(None).mallopt(setting, size)  # or each large picture's memory is given back, and faulted in again
    gc.freeze()  # a full collection would walk every imported module


def models_for(profile: Profile) -> tuple[Backend, Bundle]:
    _steady()
    bundle = profile.load_bundle()
    return profile.open_backend(bundle), bundle


def pipeline_for(profile: Profile, job: Job) -> Pipeline:
    backend, bundle = models_for(profile)
    return Pipeline(backend, bundle.judges, job)


def pose_pipeline_for(profile: Profile) -> tuple[str, PosePipeline]:
    """With the name of its back end."""
    _steady()
    ice, bundle = profile.ice, profile.load_pose_bundle()
    backend, network = profile.open_network(bundle)
    return backend, PosePipeline(network, bundle.manifest, ice, ice.simulated or str(ice.source).startswith("sim:"))


def check_distinct(outputs: list[Path | None], inputs: list[str | Path | None]) -> None:
    taken = [Path(name).resolve() for name in inputs if name]
    for output in filter(None, outputs):
        if output.resolve() in taken:
            raise InputError(f"{output}: is also an input or another output of this command")
        taken.append(output.resolve())
