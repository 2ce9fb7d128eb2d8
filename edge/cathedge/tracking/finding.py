"""Finding catheters that nobody has marked: from each likely tip, the most probable chains of electrodes."""

from dataclasses import dataclass

import numpy as np

from cathedge.arrays import Floats, Indices, Points
from cathedge.inference.judge import Judge
from cathedge.tracking.matching import overlapping
from cathedge_kernels import _chains
from cathedge_kernels._window import Window
from cathedge_kernels.records import CHAIN, FIT, LOOKS, MATCH, MAX_ELECTRODES, Records

_OBSERVED = ("weakest", "weakest_span", "in_view", "seen", "proximal_in_view", "blind", "crowding")
READING_FEATURES = (*LOOKS, *_OBSERVED, *CHAIN, "count", "mean_score", "behind_best")
_MOST_TIPS = 16

# How often catheters are made with each number of electrodes.
_COMMONNESS = np.full(MAX_ELECTRODES + 1, np.log(0.002), np.float32)
_COMMONNESS[[2, 4, 5, 6, 8, 10, 12, 14, 20]] = np.log([0.01, 0.3, 0.03, 0.06, 0.06, 0.35, 0.03, 0.03, 0.12])


@dataclass(frozen=True, slots=True)
class Chains:
    counts: Indices
    matches: Records
    features: Floats  # (n, READING_FEATURES)

    def best(self) -> Indices:
        """Those that score nearly as well as any on their catheter, the highest first."""
        order = np.argsort(-self.features[:, READING_FEATURES.index("score")])
        return order[self.features[order, READING_FEATURES.index("behind_best")] < 3]


@dataclass(frozen=True, slots=True)
class Reading:
    """One way to read a catheter from a single picture."""

    points: Points  # in the window, tip first
    taken: Indices  # (MAX_ELECTRODES,)
    probability: float


def chains_in(window: Window, link_judge: Judge, near: list[Points]) -> Chains:
    """Chains from the likely tips, and from the candidates nearest to the points in `near`."""
    candidates = window.candidates
    pairs, features = _chains.links(window)
    link = np.full((len(candidates), len(candidates)), -99, np.float32)
    link[pairs[:, 0], pairs[:, 1]] = -np.logaddexp(0, -link_judge(features))
    tips = {int(i) for i in np.argsort(-candidates["tip"])[:_MOST_TIPS] if candidates["tip"][i] > 0.08}
    for point in near if len(candidates) else []:
        tips.add(int(np.linalg.norm(candidates["at"] - point, axis=1).argmin()))
    found = [_chains.chains(window, tip, link, _COMMONNESS) for tip in sorted(tips)]
    if not any(len(counts) for counts, _, _ in found):
        return Chains(np.empty(0, int), np.empty(0, MATCH), np.empty((0, len(READING_FEATURES)), np.float32))
    counts, matches, own = (np.concatenate(column) for column in zip(*found, strict=True))
    score = own[:, CHAIN.index("score")]
    behind_best = (np.where(overlapping(matches["taken"]), score, -99).max(axis=1) - score).clip(0, 15)
    observed = matches["fit"][:, [FIT.index(name) for name in _OBSERVED]]
    columns = [matches["looks"], observed, own, np.log(counts), score / counts, behind_best]
    return Chains(counts, matches, np.column_stack(columns).astype(np.float32))


def readings_of(chains: Chains, reading_judge: Judge) -> list[Reading]:
    """The most probable first. Readings of one catheter share its probability."""
    odds = np.exp(reading_judge(chains.features).astype(float).clip(-30, 30))
    rivals = overlapping(chains.matches["taken"]) | np.eye(len(odds), dtype=bool)
    probability = odds / (1 + rivals @ odds)
    return [
        Reading(chains.matches["points"][i, : chains.counts[i]], chains.matches["taken"][i], float(probability[i]))
        for i in np.argsort(-probability)
        if probability[i] > 0.01
    ]
