"""Which catheters there are: adding, naming, recounting and retiring tracks."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from cathedge.arrays import Indices, Points
from cathedge.errors import InputError
from cathedge.protocol.kinds import MAX_CATHETERS, Kind, TrackState
from cathedge.tracking.beliefs import OWN, Answer
from cathedge.tracking.finding import Reading
from cathedge.tracking.matching import SAME_PX, overlapping
from cathedge.tracking.model import IN_VIEW, CatheterModel
from cathedge.tracking.sighting import Sighting
from cathedge.tracking.track import Origin, Report, Track, Verdict, unplaced

_MOST_WATCHED = 12
_WATCH_FROM, _LIST_FROM = 0.2, 0.3  # probability of a reading
_SETTLED = 0.96
_TIP_REACH_PX = 14.0  # working pixels: a click may be at the very end of an 8 mm tip
_TIP_PATIENCE_S = 2.0  # after this the catheter may be anywhere
_PREFIXES = {Kind.CORONARY_SINUS: "cs", Kind.ABLATION: "ablation", Kind.LASSO: "lasso", Kind.OTHER: "other"}


@dataclass(frozen=True, slots=True)
class MarkedTip:
    at: Points
    time_s: float


class Roster:
    def __init__(self, lists_found: bool) -> None:
        self.lists_found = lists_found
        self.tracks: list[Track] = []
        self.tips: dict[str, MarkedTip] = {}  # marked, and not yet part of any chain
        self._numbers: Counter[str] = Counter()

    @property
    def listed(self) -> list[Track]:
        return [track for track in self.tracks if track.name]

    def open_tips(self, time_s: float) -> dict[str, MarkedTip]:
        return {name: tip for name, tip in self.tips.items() if time_s - tip.time_s < _TIP_PATIENCE_S}

    def reports(self, time_s: float, final: bool = False) -> list[Report]:
        still_open = self.open_tips(time_s)
        waiting = [unplaced(n, TrackState.SEARCHING if n in still_open else TrackState.LOST) for n in self.tips]
        return [track.report(time_s, final) for track in self.listed] + waiting

    def check_room(self, name: str) -> None:
        marked = {track.name for track in self.tracks if track.origin is not Origin.FOUND} | self.tips.keys()
        if len(marked | {name}) > MAX_CATHETERS:
            raise InputError(f"at most {MAX_CATHETERS} catheters can be tracked; drop one first")

    def drop(self, name: str) -> None:
        """Its catheter stays watched, so that it is neither listed again nor taken by another track."""
        self.tips.pop(name, None)
        for track in self.tracks:
            if track.name == name:
                track.name, track.origin, track.dropped = "", Origin.FOUND, True

    def remove(self, gone: list[Track]) -> None:
        self.tracks = [track for track in self.tracks if track not in gone]
        for track in self.tracks:
            track.seen_with.difference_update(gone)

    def make_way(self, name: str, rivals: list[Track]) -> None:
        """For a catheter that a user has marked. `rivals` are the tracks that are on it already."""
        for rival in rivals:
            if rival.origin is not Origin.FOUND and rival.name != name:
                raise InputError(f"catheter {name!r} is marked on the same electrodes as {rival.name!r}")
        self.tips.pop(name, None)
        self.remove([other for other in self.tracks if other in rivals or other.name == name])

    def review(self, sighting: Sighting, readings: list[Reading], seen: list[Track], time_s: float) -> None:
        """Lets the readings vote on the electrode counts of the `seen` tracks."""
        if not seen:
            return
        on_track = _overlap([track.taken for track in seen], [reading.taken for reading in readings])
        for track, row in zip(seen, on_track, strict=True):
            own = [reading for reading, on in zip(readings, row, strict=True) if on]
            partly_out = track.verdict is not None and track.verdict.match["fit"][IN_VIEW] < 1
            if track.origin is not Origin.CLICKS and not (track.settled and partly_out):
                self._recount(sighting, track, own, time_s)

    def _recount(self, sighting: Sighting, track: Track, readings: list[Reading], time_s: float) -> None:
        shape = sighting.to_window(track.model.shape)
        if track.origin is Origin.TIP:
            readings = [r for r in readings if np.linalg.norm(r.points[0] - shape[0]) < _TIP_REACH_PX]
        votes: dict[Answer, float] = {}
        best: dict[Answer, Reading] = {}
        for reading in readings:
            tip_at, end_at = np.linalg.norm(reading.points[[0, -1], None] - shape, axis=2).argmin(axis=1).tolist()
            answer = OWN if _same(reading, shape) else Answer(len(reading.points), tip_at, end_at)
            best.setdefault(answer, reading)
            votes[answer] = votes.get(answer, 0.0) + reading.probability
        answer = track.beliefs.vote(votes, track.kind is Kind.LASSO)
        sure = track.beliefs.probability(answer) >= _SETTLED
        # A settled track is disputed only over its count or its direction; the tracker places electrodes better.
        differs = answer != OWN and (answer.electrodes != len(shape) or answer.tip_at > 1)
        track.disputed = track.settled and differs and (sure or track.disputed)
        may_change = not track.settled or (track.disputed and track.origin is Origin.FOUND)
        if may_change and answer != OWN and (winner := best.get(answer)):
            if track.origin is Origin.FOUND and (track.settled or answer.electrodes != len(shape)):
                track.name = ""  # a name's electrode count never changes, nor its order once it was valid
            track.settled = track.disputed = False
            track.beliefs.take_over(answer)
            _place(track, CatheterModel(sighting, sighting.to_picture(winner.points), time_s))
        track.settled = track.settled or track.beliefs.probability() >= _SETTLED

    def adopt(self, sighting: Sighting, readings: list[Reading], claimed: list[Indices], time_s: float) -> None:
        """Makes tracks of the readings that are on none of the `claimed` candidates."""
        readings = self.adopt_tips(sighting, readings, claimed, time_s)
        while readings and readings[0].probability >= _WATCH_FROM / 2 and len(self.tracks) < _MOST_WATCHED:
            readings = self._found(sighting, readings[0], readings, time_s, "")

    def adopt_tips(
        self, sighting: Sighting, readings: list[Reading], claimed: list[Indices], time_s: float
    ) -> list[Reading]:
        """As `adopt`, for readings at marked tips only. Returns the other unclaimed readings."""
        if readings and claimed:
            taken = _overlap(claimed, [reading.taken for reading in readings]).max(axis=0)
            readings = [reading for reading, on in zip(readings, taken, strict=True) if not on]
        for name, tip in self.open_tips(time_s).items():
            reach = _TIP_REACH_PX * (2 if time_s > tip.time_s else 1)
            distances = [float(np.linalg.norm(r.points[0] - sighting.to_window(tip.at))) for r in readings]
            near = [
                (r.probability * np.exp(-4 * (d / reach) ** 2), i)
                for i, (r, d) in enumerate(zip(readings, distances, strict=True))
                if d < reach
            ]
            if not near:
                continue
            best, credible = max(near)[1], [readings[i].taken for _, i in near if readings[i].credible]
            # A mark between two catheters waits for a picture in which they are apart.
            if _overlap([readings[best].taken], credible).all():
                del self.tips[name]
                readings = self._found(sighting, readings[best], readings, time_s, name)
        return readings

    def _found(
        self, sighting: Sighting, best: Reading, readings: list[Reading], time_s: float, name: str
    ) -> list[Reading]:
        model = CatheterModel(sighting, sighting.to_picture(best.points), time_s)
        track = Track(name, Origin.TIP if name else Origin.FOUND, model, time_s, settled=False)
        _place(track, model)
        own = _overlap([best.taken], [reading.taken for reading in readings])[0]
        self._recount(sighting, track, [r for r, on in zip(readings, own, strict=True) if on or r is best], time_s)
        if name or track.beliefs.probability() >= _WATCH_FROM:
            self.tracks.append(track)
        return [reading for reading, on in zip(readings, own, strict=True) if not on and reading is not best]

    def merge_returned(self, looked_for: list[Track]) -> None:
        """Where a catheter's own track has taken it back, the track that was found on it meanwhile goes."""
        if len(looked_for) > 1:
            pairs = zip(*overlapping(np.array([track.taken for track in looked_for])).nonzero(), strict=True)
            both = [(looked_for[i], looked_for[j]) for i, j in pairs]
            self.remove([track for track, elder in both if elder.following and track.yields_to(elder)])

    def tidy(self, looked_for: list[Track]) -> None:
        """Retires tracks that came to nothing, and names those that have earned it."""
        followed = [track for track in looked_for if track.following]
        for track in followed:
            track.seen_with.update(followed)
        for track in self.tracks:
            if track.origin is Origin.TIP and not track.settled and track.misses >= 2:
                self.tips[track.name] = MarkedTip(track.model.shape[0], track.model.time_s)
        self.remove([track for track in self.tracks if _came_to_nothing(track)])
        for track in followed:
            wanted = (
                self.lists_found and not track.dropped and (track.settled or track.beliefs.probability() >= _LIST_FROM)
            )
            if wanted and not track.name and track in self.tracks and self._make_room(MAX_CATHETERS - 1, track.settled):
                track.name = self._new_name(_PREFIXES[track.kind])
        self._make_room(MAX_CATHETERS, True)

    def _make_room(self, most: int, may_evict: bool) -> bool:
        while len(self.listed) + len(self.tips) > most:
            found = [track for track in self.listed if track.origin is Origin.FOUND]
            weak = [track for track in found if most == MAX_CATHETERS or not (track.settled and track.misses < 3)]
            if not (may_evict and weak):
                return False
            self.remove([min(weak, key=lambda track: (track.settled, track.model.time_s))])
        return True

    def _new_name(self, prefix: str) -> str:
        """Never one that has been used, so that a name cannot pass to another catheter."""
        while True:
            self._numbers[prefix] += 1
            name = f"{prefix}-{self._numbers[prefix]}"
            if name not in self.tips and all(track.name != name for track in self.tracks):
                return name


def _came_to_nothing(track: Track) -> bool:
    if not track.settled:
        return track.misses >= 2 or (track.origin is Origin.FOUND and track.beliefs.probability() < 0.02)
    return not track.name and track.misses >= 8


def _place(track: Track, model: CatheterModel) -> None:
    """The picture in which a model is made needs no matching; the votes say how sure it is."""
    track.model, track.following, track.verdict = model, True, Verdict(model.first_match, model.shape, 0.99)


def _overlap(first: list[Indices], second: list[Indices]) -> Indices:
    return overlapping(np.array(first + second))[: len(first), len(first) :]


def _same(reading: Reading, points: Points) -> bool:
    if len(points) != len(reading.points):
        return False
    return bool((np.linalg.norm(reading.points - points, axis=1) * (reading.taken[: len(points)] >= 0)).max() < SAME_PX)
