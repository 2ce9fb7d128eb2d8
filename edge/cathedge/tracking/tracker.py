"""The tracker: one `update` for each X-ray picture, with no clock and no I/O."""

import math
from dataclasses import dataclass

import numpy as np

from cathedge.arrays import Points
from cathedge.inference.backend import Backend, Box
from cathedge.inference.bundle import Judges
from cathedge.inference.judge import Judge
from cathedge.tracking.finding import READING_FEATURES, Chains, Reading, chains_in, marked_tip, readings_of
from cathedge.tracking.matching import MATCH_FEATURES, Guess, agreeing, options_for, overlapping, probabilities
from cathedge.tracking.model import FAR, NEAR, CatheterModel, Search
from cathedge.tracking.roster import MarkedTip, Roster
from cathedge.tracking.scale import WorkingScale
from cathedge.tracking.sighting import Exposure, Sighting, Surveyor, gathered, look
from cathedge.tracking.track import Origin, Report, Track, Verdict
from cathedge_kernels.opening import Opening
from cathedge_kernels.records import LINK


@dataclass(frozen=True, slots=True)
class Settings:
    survey_s: float = 2.0  # the longest time between looks at the whole picture
    finding_survey_s: float = 1.0  # the same, while new catheters are to be listed
    routine_confidence: float = 0.98  # a window's answer stands only if it is this sure
    context_mm: float = 4.5  # what the detector needs to see around an electrode
    fastest_mm_per_s: float = 60.0  # assumed until a catheter's own speed is known
    longest_step_mm: float = 14.0


class Tracker:
    """Most pictures need only a window around the catheters. Any doubt brings a survey of the whole picture."""

    def __init__(self, backend: Backend, judges: Judges, find: bool, settings: Settings | None = None) -> None:
        """With `find`, catheters that nobody marked are listed too."""
        self._backend, self._settings = backend, settings or Settings()
        self._link_judge, self._reading_judge = Judge(judges.link, LINK), Judge(judges.reading, READING_FEATURES)
        self._match_judge = Judge(judges.match, MATCH_FEATURES)
        self._roster = Roster(find)
        self._surveyor = Surveyor(backend)
        self.scale = WorkingScale(self._surveyor)
        self._surveyed_s = -math.inf
        self._surveys_owed = 0
        self._surveyed_last = False

    def start(self, name: str, marks: Points, exposure: Exposure) -> None:
        """Starts or restarts a catheter from its tip, (1, 2), or from all its electrodes, in `exposure`."""
        roster = self._roster
        roster.check_room(name)
        self.scale.choose(exposure)
        sighting = self._whole(exposure)
        verdicts = self._judge(sighting, roster.tracks, exposure, FAR)
        present = {t: v.match["taken"] for t, v in zip(roster.tracks, verdicts, strict=True) if v.confidence > 0.5}
        if len(marks) == 1:
            tip = marked_tip(sighting.detection.on_host().candidates, sighting.to_window(marks[0]))
            roster.make_way(name, [track for track, taken in present.items() if taken[0] == tip])
            roster.tips[name] = MarkedTip(marks[0], exposure.time_s)
            others = [taken for track, taken in present.items() if track in roster.tracks]
            roster.adopt_tips(sighting, self._read(sighting, exposure), others, exposure.time_s)
        else:
            model = CatheterModel(sighting, marks, exposure.time_s)
            on_it = overlapping(np.array([model.first_match["taken"], *present.values()]))[0, 1:]
            roster.make_way(name, [track for track, on in zip(present, on_it, strict=True) if on])
            roster.tracks.append(Track(name, Origin.CLICKS, model, exposure.time_s, settled=True))
        self._surveys_owed = max(self._surveys_owed, 1)

    def drop(self, name: str) -> None:
        self._roster.drop(name)

    def reports(self, time_s: float, final: bool = False) -> list[Report]:
        """If `final`, no picture follows, so an electrode count that is still in doubt may be told."""
        return self._roster.reports(time_s, final)

    def update(self, exposure: Exposure) -> list[Report]:
        roster = self._roster
        if exposure.view_changed:
            self._change_view(exposure)
        if roster.lists_found or roster.listed or roster.tips:
            self.scale.choose(exposure)
            self._surveyed_last = self._survey_due(exposure) or not self._follow(exposure)
            if self._surveyed_last:
                self._survey(exposure)
            sure = [t.verdict.match for t in roster.listed if t.settled and t.following and t.verdict]
            self.scale.refine(exposure, [float(match["log_scale"]) for match in sure])
        self._surveyor.forget()
        return roster.reports(exposure.time_s)

    def _survey_due(self, exposure: Exposure) -> bool:
        roster, settings, time_s = self._roster, self._settings, exposure.time_s
        period_s = settings.finding_survey_s if roster.lists_found else settings.survey_s
        away_s = [time_s - track.model.time_s for track in roster.listed if track.settled and not track.following]
        return (
            self._surveys_owed > 0
            or time_s - self._surveyed_s >= period_s
            or bool(roster.open_tips(time_s))
            # Counting goes better with the neighbours' own tips in sight.
            or any(t.origin is Origin.TIP and not t.settled and time_s - t.born_s < period_s for t in roster.tracks)
            or not any(track.following for track in roster.listed)
            # Every other picture is enough to find a long-lost catheter within two pictures of its return.
            or any(seconds < period_s or not self._surveyed_last for seconds in away_s)
        )

    def _follow(self, exposure: Exposure) -> bool:
        """Tracks within windows. Changes nothing, and returns False, unless every answer is routine."""
        roster, shrink, looks = self._roster, self.scale.shrink(exposure), []
        self._surveyor.forget()
        following = [track for track in roster.listed if track.following]
        boxes = [self._window(track, exposure) for track in following]
        for box, members in gathered(boxes, self._backend.pass_px * shrink**2):
            sighting, tracks = look(self._backend, exposure, shrink, box), [following[index] for index in members]
            verdicts = self._judge(sighting, tracks, exposure, NEAR)
            for track, verdict in zip(tracks, verdicts, strict=True):
                sure = verdict.confidence >= self._settings.routine_confidence and track.accepts(verdict)
                if track.settled and not (sure and _well_inside(verdict.electrodes, sighting, exposure.opening)):
                    return False
            looks.append((sighting, tracks, verdicts))
        for sighting, tracks, verdicts in looks:
            for track, verdict in zip(tracks, verdicts, strict=True):
                track.observe(verdict, exposure.time_s)
            roster.merge_returned(tracks)
            if unsettled := [track for track in tracks if not track.settled and track in roster.tracks]:
                readings = self._read(sighting, exposure)
                roster.review(sighting, readings, [track for track in unsettled if track.following], exposure.time_s)
                roster.tidy(tracks)
        return True

    def _window(self, track: Track, exposure: Exposure) -> Box:
        settings, step_mm = self._settings, 1.25 * track.step_px * self.scale.mm_per_px
        if track.model.updates < 4:
            step_mm = settings.fastest_mm_per_s * (exposure.time_s - track.model.time_s)
        margin = (settings.context_mm + min(step_mm, settings.longest_step_mm)) / self.scale.mm_per_px
        x, y = track.model.shape.T.tolist()
        return min(x) - margin, min(y) - margin, max(x) + margin, max(y) + margin

    def _survey(self, exposure: Exposure) -> None:
        roster, time_s = self._roster, exposure.time_s
        self._surveyed_s, self._surveys_owed = time_s, max(self._surveys_owed - 1, 0)
        sighting = self._whole(exposure)
        chains = self._chains(sighting, exposure)
        fresh = [track for track in roster.tracks if track.model.time_s == time_s and track.beliefs.votes]
        tracks = [track for track in roster.tracks if track not in fresh]  # one picture gives one vote
        verdicts = self._judge(sighting, tracks, exposure, FAR, chains.guesses())
        for track, verdict in zip(tracks, verdicts, strict=True):
            track.observe(verdict, time_s)
        if any(track.origin is Origin.TIP and track.following for track in tracks):
            chains = self._chains(sighting, exposure)  # now that it is known where the marked tips have gone
        readings = readings_of(chains, self._reading_judge)
        roster.merge_returned(roster.tracks)
        roster.review(sighting, readings, [t for t in tracks if t.following and t in roster.tracks], time_s)
        claimed = [track.taken for track in roster.tracks if track.in_sight]
        roster.adopt(sighting, readings, claimed, time_s)
        roster.tidy(roster.tracks)

    def _whole(self, exposure: Exposure) -> Sighting:
        return self._surveyor.look(exposure, self.scale.shrink(exposure))

    def _read(self, sighting: Sighting, exposure: Exposure) -> list[Reading]:
        return readings_of(self._chains(sighting, exposure), self._reading_judge)

    def _chains(self, sighting: Sighting, exposure: Exposure) -> Chains:
        return chains_in(sighting.detection.on_host(), self._link_judge, self._marked_tips(sighting, exposure))

    def _marked_tips(self, sighting: Sighting, exposure: Exposure) -> list[Points]:
        tips = [tip.at for tip in self._roster.open_tips(exposure.time_s).values()]
        tips += [
            t.model.shape[0]
            for t in self._roster.tracks
            if t.origin is Origin.TIP and t.model.time_s == exposure.time_s
        ]
        return [sighting.to_window(tip) for tip in tips]

    def _judge(
        self,
        sighting: Sighting,
        tracks: list[Track],
        exposure: Exposure,
        search: Search,
        guesses: list[Guess] | None = None,
    ) -> list[Verdict]:
        """Each track's best hypothesis, and the probability that it is right."""
        if not tracks:
            return []
        options = options_for(sighting, [track.model for track in tracks], exposure.time_s, search, guesses or [])
        owner = np.array([index for index, own in enumerate(options) for _ in range(len(own.matches))])
        blocks = None
        if len(tracks) > 1:
            may_block = np.array(
                [[other is not track and not other.yields_to(track) for other in tracks] for track in tracks]
            )
            blocks = overlapping(np.concatenate([own.matches["taken"] for own in options])) & may_block[owner][:, owner]
        chances = probabilities(self._match_judge(np.concatenate([own.features for own in options])), owner, blocks)
        verdicts = []
        for index, own in enumerate(options):
            chance = chances[owner == index]
            best = int(chance.argmax())
            electrodes = sighting.to_picture(own.points[best])
            alone = len(chance) == 1
            same = 0 if alone else agreeing(own.points, own.points[best], exposure.opening.shows(electrodes))
            verdicts.append(Verdict(own.matches[best].copy(), electrodes, float(chance[same].sum())))
        return verdicts

    def _change_view(self, exposure: Exposure) -> None:
        self._surveys_owed, zoom = 2, self.scale.zoom(exposure)
        for track in self._roster.tracks:
            track.model.change_view(zoom, (np.array(exposure.picture.shape[::-1]) - 1) / 2)


def _well_inside(electrodes: Points, sighting: Sighting, opening: Opening) -> bool:
    """Whether the window shows every electrode that the picture does, with a little to spare."""
    spare = 6 * float(sighting.shrink[0])
    x, y = electrodes.T.tolist()
    left, top, right, bottom = sighting.box
    return (
        max(min(x) - spare, opening[0]) >= left
        and max(min(y) - spare, opening[1]) >= top
        and min(max(x) + spare, opening[2]) <= right
        and min(max(y) + spare, opening[3]) <= bottom
    )
