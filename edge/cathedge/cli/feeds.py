"""From a profile to the service's lanes."""

from pathlib import Path

from msgspec import structs

from cathedge.cli import setup
from cathedge.errors import InputError
from cathedge.pipeline import Pipeline
from cathedge.profile import Input, Profile
from cathedge.protocol.kinds import ICE_LANE
from cathedge.service.service import Feed
from cathedge.service.sockets import is_local


def feeds_for(profile: Profile, loop: bool, set_up: bool) -> tuple[dict[str, Feed], str]:
    """With the name of the back end. `set_up` previews each whole screen, and records nothing."""
    if set_up and not is_local(profile.publish):
        raise InputError(f"--setup shows the whole screen, so it publishes on loopback only, not on {profile.publish}")
    feeds, backend = {}, ""
    for lane, one in profile.inputs.items():
        feeds[lane], backend = _xray(
            profile, lane, structs.replace(one, pane=None, masks=()) if set_up else one, loop, set_up
        )
    if profile.ice.source:
        source, (backend, pipeline) = setup.source_of(profile.ice), setup.pose_pipeline_for(profile)
        feeds[ICE_LANE] = Feed(source, profile.ice, pipeline, loop, 60 * profile.forget_after_minutes)
    return feeds, backend


def _xray(profile: Profile, lane: str, one: Input, loop: bool, set_up: bool) -> tuple[Feed, str]:
    job, source, recorder = one.job(), setup.source_of(one), None
    if source.is_device and not one.pane and not set_up and (profile.record or profile.preview):
        shown = "recorded" if profile.record else "previewed"
        raise InputError(
            f"a device is {shown} only with a `pane` in the profile, as the rest of a screen names the patient"
        )
    backend, bundle = setup.models_for(profile)
    if profile.record and not set_up:
        from cathedge.service.recording import RecordedPipeline, Recorder

        recorder = Recorder(Path(profile.record.folder), lane, int(profile.record.max_gb * 1e9))
        pipeline: Pipeline = RecordedPipeline(backend, bundle.judges, job, recorder)
    else:
        pipeline = Pipeline(backend, bundle.judges, job)
    idle_s = 60 * profile.forget_after_minutes
    return Feed(source, one, pipeline, loop, idle_s, recorder, profile.preview or set_up, set_up), backend.name
