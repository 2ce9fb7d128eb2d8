"""Finding catheters that nobody has marked: from each likely tip, the most probable chains of electrodes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cathedge.arrays import Floats, Indices, Mask, Points
from cathedge.inference.judge import Judge
from cathedge.tracking.matching import Guess, overlapping, shared_candidates
from cathedge_kernels import _chains, _ends
from cathedge_kernels._window import Window
from cathedge_kernels.records import CHAIN, ENDS, FIT, LOOKS, MATCH, MAX_ELECTRODES, Records

_OBSERVED = ("weakest", "weakest_span", "in_view", "seen", "proximal_in_view", "blind", "crowding")
READING_FEATURES = (
    *LOOKS,
    *_OBSERVED,
    *CHAIN,
    *ENDS,
    *("count", "mean_score", "marked", "contested", "best_contested", "behind_own", "behind_best"),
)
_MOST_TIPS = 12

# How often catheters are made with each number of electrodes.
_COMMONNESS = np.full(MAX_ELECTRODES + 1, np.log(0.002), np.float32)
_COMMONNESS[[2, 4, 5, 6, 8, 10, 12, 14, 20]] = np.log([0.01, 0.3, 0.03, 0.06, 0.06, 0.35, 0.03, 0.03, 0.12])


@dataclass(frozen=True, slots=True)
class Chains:
    counts: Indices
    matches: Records
    features: Floats  # (n, READING_FEATURES)

    def rivals(self) -> Mask:
        """Which cannot both be true, (n, n): they lie on one catheter, or leave one tip in different directions."""
        taken = self.matches["taken"]
        return np.asarray(overlapping(taken) | (taken[:, :1] == taken[:, 0]))

    def guesses(self) -> list[Guess]:
        """Those that score nearly as well as any on their catheter, the highest first."""
        score, behind = (self.features[:, READING_FEATURES.index(name)] for name in ("mean_score", "behind_best"))
        return [
            Guess(self.matches["points"][i, : self.counts[i]], float(score[i]), float(behind[i]))
            for i in np.argsort(-score)
            if behind[i] < 4 and score[i] > 0
        ]


@dataclass(frozen=True, slots=True)
class Reading:
    """One way to read a catheter from a single picture."""

    points: Points  # in the window, tip first
    taken: Indices  # (MAX_ELECTRODES,)
    probability: float
    credible: bool  # more likely than not, were it the only reading


def chains_in(window: Window, link_judge: Judge, marks: list[Points]) -> Chains:
    """Chains from the likely tips, and from the tips that a user marked, in the window's pixels."""
    candidates = window.candidates
    pairs, features = _chains.links(window)
    link = np.full((len(candidates), len(candidates)), -99, np.float32)
    link[pairs[:, 0], pairs[:, 1]] = -np.logaddexp(0, -link_judge(features))
    marked = {tip for mark in marks if (tip := marked_tip(candidates, mark)) is not None}
    found = [
        _chains.chains(window, tip, 1.0 if tip in marked else candidates["tip"][tip], one_way, _COMMONNESS)
        for tip in sorted(marked | _likely_tips(candidates, link))
        for one_way in (_each_way(candidates, link, tip) if tip in marked else [link])
    ]
    if not any(len(counts) for counts, _, _ in found):
        return Chains(np.empty(0, int), np.empty(0, MATCH), np.empty((0, len(READING_FEATURES)), np.float32))
    counts, matches, own = (np.concatenate(column) for column in zip(*found, strict=True))
    is_marked = np.isin(matches["taken"][:, 0], list(marked))
    if is_marked.any():  # a marked tip is no other chain's ring, nor is its catheter read from another start
        mostly = shared_candidates(matches["taken"])[is_marked].max(axis=0) > 0.8 * (matches["taken"] >= 0).sum(axis=1)
        keep = is_marked | ~(mostly & (matches["looks"][:, LOOKS.index("tip")] < 0.9))
        keep &= ~np.isin(matches["taken"][:, 1:], list(marked)).any(axis=1) | is_marked
        counts, matches, own, is_marked = counts[keep], matches[keep], own[keep], is_marked[keep]
    score, taken = own[:, CHAIN.index("score")], matches["taken"]
    rivalry = np.where(overlapping(taken) | np.eye(len(taken), dtype=bool), score, -99)
    best, contested = rivalry.argmax(axis=1), _contested(taken, score)
    observed = matches["fit"][:, [FIT.index(name) for name in _OBSERVED]]
    behind_own = np.where(taken[:, :1] == taken[:, 0], score, -99).max(axis=1) - score
    looped = (matches["looks"][:, LOOKS.index("lasso")] > 0.3) & (counts > 7) & (score > score[best] - 6)
    ends = _ends.ends(window, matches["points"], counts, looped.view(np.uint8))
    context = [np.log(counts), score / counts, is_marked, contested, contested[best]]
    context += [behind_own.clip(0, 15), (score[best] - score).clip(0, 15)]
    return Chains(
        counts, matches, np.column_stack([matches["looks"], observed, own, ends, *context]).astype(np.float32)
    )


def marked_tip(candidates: Records, mark: Points) -> int | None:
    """The candidate that a click means. It may be at the very end of a long tip."""
    spread_px = 3.5 + 4 * candidates["ablation"] * candidates["tip"]
    nearness = np.exp(-((candidates["at"] - mark) ** 2).sum(axis=1) / (2 * spread_px**2))
    fit = nearness * (0.15 * candidates["electrode"] + candidates["tip"])
    return int(fit.argmax()) if fit.max(initial=0) > 0.01 else None


def _each_way(candidates: Records, link: Floats, tip: int) -> Iterator[Floats]:
    """The links, with the tip's own cut down to one side and then the other, so that neither crowds out the other."""
    ahead = (candidates["at"] - candidates["at"][tip]) @ candidates["axis"][tip] > 0
    for side in (ahead, ~ahead):
        one_way = link.copy()
        one_way[tip, side] = -99
        yield one_way


def _likely_tips(candidates: Records, link: Floats) -> set[int]:
    """A lasso often begins with a plain ring, so those of its rings that nothing leads to are tried as well."""
    tip = candidates["tip"]
    loose = (tip + 0.1 * (1 - np.exp(link.max(axis=0, initial=-99)))) * (
        candidates["lasso"] * candidates["electrode"] > 0.4
    )
    tips = {int(i) for i in np.argsort(-tip)[:_MOST_TIPS] if tip[i] > 0.08}
    return tips | {int(i) for i in np.argsort(-loose)[: _MOST_TIPS // 2] if loose[i] > 0.01}


def _contested(taken: Indices, score: Floats) -> Floats:
    """How much of each chain is also the best reading of another catheter: a sign that it has strayed onto it."""
    shared, tips = shared_candidates(taken), taken[:, 0]
    leads = score >= np.where(tips[:, None] == tips, score, -99).max(axis=1)
    size = shared.diagonal()
    apart = (tips[:, None] != tips) & leads & (score > 3) & (shared < 0.8 * size[:, None])
    return np.asarray(np.log1p((shared * apart).max(axis=1)))


def readings_of(chains: Chains, reading_judge: Judge) -> list[Reading]:
    """The most probable first. Readings of one catheter share its probability."""
    odds = np.exp(reading_judge(chains.features).astype(float).clip(-30, 30))
    rivals = chains.rivals()
    probability = odds / (1 + rivals @ odds)
    return [
        Reading(
            chains.matches["points"][i, : chains.counts[i]],
            chains.matches["taken"][i],
            float(probability[i]),
            odds[i] > 1,
        )
        for i in np.argsort(-probability)
        if probability[i] > 0.01 or odds[i] > 1
    ]
