"""One catheter over time: how sure its electrode count is, and what is said of it."""

from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from cathedge.arrays import Indices, Mask, Points
from cathedge.protocol.kinds import Kind, TrackState
from cathedge.tracking.beliefs import Beliefs
from cathedge.tracking.model import LIKELIHOOD, CatheterModel
from cathedge_kernels.records import LOOKS, Records

VALID_CONFIDENCE = 0.85
LOST_AFTER_S = 0.6
_LASSO, _ABLATION, _PRESENCE = (LOOKS.index(name) for name in ("lasso", "ablation", "presence"))


class Origin(Enum):
    CLICKS = "every electrode was marked"
    TIP = "the tip was marked"
    FOUND = "nothing was marked"


@dataclass(frozen=True, slots=True)
class Verdict:
    """The best hypothesis for a track in one picture."""

    match: Records
    electrodes: Points  # in the picture
    confidence: float


@dataclass(frozen=True, slots=True)
class Report:
    name: str
    kind: Kind
    state: TrackState
    confidence: float
    score: float
    electrodes: Points
    seen: Mask


@dataclass(eq=False, slots=True)
class Track:
    name: str  # empty while it is only watched, so that no other track takes its catheter
    origin: Origin
    model: CatheterModel
    born_s: float
    settled: bool  # its electrode count is known
    verdict: Verdict | None = None
    following: bool = False  # the last verdict was accepted
    disputed: bool = False  # its electrode count has been outvoted
    dropped: bool = False  # by the user, so never to be listed again
    misses: int = 0
    step_px: float = 0.0  # the largest recent move between pictures, in the picture's pixels
    beliefs: Beliefs = field(default_factory=Beliefs)
    seen_with: set["Track"] = field(default_factory=set)  # tracks that are certainly other catheters

    @property
    def taken(self) -> Indices:
        return np.asarray((self.verdict.match if self.verdict else self.model.first_match)["taken"])

    @property
    def in_sight(self) -> bool:
        """Whether its last verdict is likely enough to be shown, if only as uncertain."""
        return self.verdict is not None and self.verdict.confidence > 0.25

    @property
    def kind(self) -> Kind:
        if self.model.usual[_LASSO] > 0.5 and self.model.count >= 6:
            return Kind.LASSO
        if self.model.count >= 6:
            return Kind.CORONARY_SINUS
        return Kind.ABLATION if self.model.usual[_ABLATION] > 0.5 else Kind.OTHER

    def yields_to(self, elder: "Track") -> bool:
        """A track that was found while `elder` was away may be that same catheter, come back."""
        may_be_same = elder not in self.seen_with and self.model.count <= elder.model.count
        return self.origin is Origin.FOUND and elder.settled and elder.born_s < self.born_s and may_be_same

    def accepts(self, verdict: Verdict) -> bool:
        seen = np.count_nonzero(verdict.match["taken"][: self.model.count] >= 0)
        shows = seen >= 2 or verdict.match["looks"][_PRESENCE] > 0.15  # rings that overlap give few candidates
        return shows and verdict.confidence >= (VALID_CONFIDENCE if self.settled else 0.5)

    def observe(self, verdict: Verdict, time_s: float) -> None:
        """Only an accepted verdict changes the model, so that a doubtful one cannot become the next picture's truth."""
        followed, self.verdict, self.following = self.following, verdict, self.accepts(verdict)
        self.misses = 0 if self.following else self.misses + 1
        if not self.following:
            return
        if followed and time_s > self.model.time_s and not self.model.view_changed:
            step = float(np.abs(verdict.electrodes - self.model.shape).max())
            self.step_px = max(step, self.step_px * 0.6 ** (time_s - self.model.time_s))
        self.model.update(verdict.match, verdict.electrodes, time_s)

    def report(self, time_s: float, final: bool) -> Report:
        verdict, count = self.verdict, self.model.count
        if self.origin is Origin.TIP and not (self.settled or final):
            return unplaced(self.name, TrackState.SEARCHING)
        # A catheter that was marked on an earlier picture has not been looked for in this one yet.
        if self.following and self.settled and not self.disputed and self.model.time_s >= time_s:
            state = TrackState.TRACKING
        elif time_s - self.model.time_s > LOST_AFTER_S and not self.in_sight:
            state = TrackState.LOST
        else:
            state = TrackState.UNCERTAIN
        if verdict is None or not self.in_sight:
            return Report(self.name, self.kind, state, 0.0, 0.0, self.model.shape, np.zeros(count, bool))
        confidence = verdict.confidence
        if self.disputed or not self.settled:
            confidence = min(confidence * self.beliefs.probability(), VALID_CONFIDENCE - 0.01)
        score, seen = float(verdict.match["fit"][LIKELIHOOD]), verdict.match["taken"][:count] >= 0
        return Report(self.name, self.kind, state, confidence, score, verdict.electrodes, seen)


def unplaced(name: str, state: TrackState) -> Report:
    """A catheter whose electrodes have not been counted."""
    return Report(name, Kind.OTHER, state, 0.0, 0.0, np.empty((0, 2)), np.empty(0, bool))
