"""Each catheter's refined hypotheses in one picture, and how probable each is given all the others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cathedge.arrays import Floats, Indices, Mask, Points
from cathedge.tracking.model import AS_PLACED, DETECTION, CatheterModel, Search, aim
from cathedge.tracking.sighting import Sighting
from cathedge.tracking.template import search_template
from cathedge_kernels.records import FIT, LOOKS, MAX_CANDIDATES, Records

MATCH_FEATURES = (
    *LOOKS,
    *(f"{name}_change" for name in LOOKS),
    *FIT,
    *("unseen_s", "from_clearest", "by_template", "elapsed", "view_changed", "count", "experience"),
    *("surveyed", "read_score", "read_lead"),
)
_FAINT = 0.7  # mean probability of a catheter's electrodes
_TEMPLATE_S = 1.05  # after longer, the catheter may be too far or too changed for its template
_FASTEST_PX_PER_S = 270.0  # 90 mm a second
SAME_PX = 6.0
"""Answers that differ by less than this at every electrode, 2 mm in working pixels, are one answer."""


@dataclass(frozen=True, slots=True)
class Guess:
    """A catheter as read from this picture alone."""

    points: Points  # in the window
    score: float  # for each electrode
    behind: float  # how much better the best other reading of that catheter scores


@dataclass(frozen=True, slots=True)
class Options:
    """The hypotheses for one catheter."""

    matches: Records
    points: Points  # (n, electrodes, 2), in the window
    taken: Indices  # (n, electrodes)
    features: Floats  # (n, MATCH_FEATURES)


def options_for(
    sighting: Sighting, models: Sequence[CatheterModel], time_s: float, search: Search, guesses: Sequence[Guess] = ()
) -> list[Options]:
    """All catheters go to the kernels in one batch. `guesses` are offered to those of the same electrode count."""
    if not models:
        return []
    queries = [
        model.queries(sighting, search, [g.points for g in guesses if len(g.points) == model.count]) for model in models
    ]
    batch = sighting.detection.match(queries[0] if len(queries) == 1 else np.concatenate(queries))
    options, start = [], 0
    for model, own in zip(models, queries, strict=True):
        block, start = batch[start : start + len(own)], start + len(own)
        query, slot = block["used"].nonzero()
        matches, elapsed_s = block[query, slot], max(time_s - model.time_s, 0.0)
        faint = search.by_template and matches["looks"][:, DETECTION].max() < _FAINT
        if faint and elapsed_s <= _TEMPLATE_S and not model.view_changed:
            shape = sighting.to_window(model.shape)
            placed = search_template(sighting.detection, own[:1], shape, min(_FASTEST_PX_PER_S * elapsed_s, 36.0))
            aim(own, shape, AS_PLACED, [placed])
            matches, query = np.append(matches, sighting.detection.match(own[:1])[0, 0]), np.append(query, -1)
        taken, looks = matches["taken"][:, : model.count], matches["looks"]
        context = np.zeros((len(matches), 10), np.float32)
        context[:, 0], context[:, 1], context[:, 2] = np.log1p(model.unseen_s(taken)), query > 0, query < 0
        elapsed = math.log(min(max(elapsed_s, 0.03), 3.0))
        context[:, 3:8] = (
            elapsed,
            model.view_changed,
            math.log(model.count),
            min(model.updates, 4) / 4,
            search.by_template,
        )
        for guess in (guess for guess in guesses if len(guess.points) == model.count):
            same = agreeing(matches["points"][:, : model.count], guess.points, taken >= 0)
            context[same, 8:] = np.maximum(context[same, 8:], (guess.score, 1 - guess.behind / 4))
        features = np.concatenate([looks, looks - model.usual, matches["fit"], context], axis=1)
        options.append(Options(matches, matches["points"][:, : model.count], taken, features))
    return options


def shared_candidates(taken: Indices) -> Floats:
    """How many candidates each two of (n, electrodes) assignments have in common, (n, n)."""
    holds = np.zeros((len(taken), MAX_CANDIDATES + 1), np.float32)
    holds[np.arange(len(taken))[:, None], taken] = 1
    return np.asarray(holds[:, :-1] @ holds[:, :-1].T)


def overlapping(taken: Indices) -> Mask:
    """Which of them share so many that they are on one catheter."""
    shared = shared_candidates(taken)
    size = shared.diagonal()
    return np.asarray(shared >= np.maximum(0.4 * np.minimum(size, size[:, None]), 2))


def agreeing(points: Points, answer: Points, compared: Mask) -> Mask:
    """Which of (n, electrodes, 2) are the same answer as `answer`, at the `compared` electrodes."""
    return np.asarray((((points - answer) ** 2).sum(axis=2) * compared).max(axis=1) < SAME_PX**2)


def probabilities(log_odds: Floats, owner: Indices, blocks: Mask | None) -> Floats:
    """Each owner has one of its hypotheses, or none; hypothesis i is not to be had if `blocks[i, j]` and j is had.

    Belief propagation: exact for two catheters that want one place, and close for more.
    """
    odds = np.exp(np.minimum(log_odds, 30, dtype=float))
    free = odds
    if blocks is not None and blocks.any():
        elsewhere = (owner == owner[:, None]) & ~(blocks.T @ blocks)
        np.fill_diagonal(elsewhere, False)
        for _ in range(5):
            free = odds / (1 + blocks @ (odds / (1 + elsewhere @ free)))
    return np.asarray(free / (1 + np.bincount(owner, free)[owner]))
