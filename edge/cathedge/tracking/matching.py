"""Each catheter's refined hypotheses in one picture, and how probable each is given all the others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cathedge.arrays import Floats, Indices, Mask, Points
from cathedge.tracking.model import CatheterModel, Search
from cathedge.tracking.sighting import Sighting
from cathedge_kernels.records import FIT, LOOKS, MAX_CANDIDATES, Records

MATCH_FEATURES = (
    *LOOKS,
    *(f"{name}_change" for name in LOOKS),
    *FIT,
    *("unseen_s", "from_clearest", "elapsed", "view_changed", "count", "experience"),
)
SAME_PX = 6.0
"""Answers that differ by less than this at every electrode, 2 mm in working pixels, are one answer."""


@dataclass(frozen=True, slots=True)
class Options:
    """The hypotheses for one catheter."""

    matches: Records
    points: Points  # (n, electrodes, 2), in the window
    taken: Indices  # (n, electrodes)
    features: Floats  # (n, MATCH_FEATURES)


def options_for(
    sighting: Sighting, models: Sequence[CatheterModel], time_s: float, search: Search, guesses: Sequence[Points] = ()
) -> list[Options]:
    """All catheters go to the kernels in one batch. `guesses` are offered to those of the same electrode count."""
    if not models:
        return []
    queries = [model.queries(sighting, search, [g for g in guesses if len(g) == model.count]) for model in models]
    batch = sighting.detection.match(queries[0] if len(queries) == 1 else np.concatenate(queries))
    options, start = [], 0
    for model, own in zip(models, queries, strict=True):
        block, start = batch[start : start + len(own)], start + len(own)
        query, slot = block["used"].nonzero()
        matches = block[query, slot]
        taken, looks = matches["taken"][:, : model.count], matches["looks"]
        context = np.empty((len(matches), 6), np.float32)
        context[:, 0], context[:, 1] = np.log1p(model.unseen_s(taken).clip(0, 5)), query
        elapsed = np.log(min(max(time_s - model.time_s, 0.03), 3.0))
        context[:, 2:] = elapsed, model.view_changed, np.log(model.count), min(model.updates, 4) / 4
        features = np.concatenate([looks, looks - model.usual, matches["fit"], context], axis=1)
        options.append(Options(matches, matches["points"][:, : model.count], taken, features))
    return options


def overlapping(taken: Indices) -> Mask:
    """Which of (n, electrodes) assignments share so many candidates that they are on one catheter, (n, n)."""
    holds = np.zeros((len(taken), MAX_CANDIDATES + 1), np.float32)
    holds[np.arange(len(taken))[:, None], taken] = 1
    shared = holds[:, :-1] @ holds[:, :-1].T
    size = shared.diagonal()
    return np.asarray(shared >= np.maximum(0.4 * np.minimum(size, size[:, None]), 2))


def agreeing(points: Points, answer: Points, compared: Mask) -> Mask:
    """Which of (n, electrodes, 2) are the same answer as `answer`, at the `compared` electrodes."""
    return np.asarray((((points - answer) ** 2).sum(axis=2) * compared).max(axis=1) < SAME_PX**2)


def probabilities(log_odds: Floats, owner: Indices, blocks: Mask | None) -> Floats:
    """Each owner has one of its hypotheses, or none; hypothesis i is not to be had if `blocks[i, j]` and j is had.

    Belief propagation: exact for two catheters that want one place, and close for more.
    """
    odds = np.exp(log_odds.astype(float).clip(-30, 30))
    free = odds
    if blocks is not None and blocks.any():
        elsewhere = (owner == owner[:, None]) & ~(blocks.T @ blocks)
        np.fill_diagonal(elsewhere, False)
        for _ in range(5):
            free = odds / (1 + blocks @ (odds / (1 + elsewhere @ free)))
    return np.asarray(free / (1 + np.bincount(owner, free)[owner]))
