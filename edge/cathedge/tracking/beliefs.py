"""Which reading of a catheter is true, from the votes of several pictures."""

import math
from typing import NamedTuple

_KEPT = 0.7  # pictures repeat each other's mistakes, so their evidence does not simply add
_LEAST = 0.02  # no one picture rules a reading out


class Answer(NamedTuple):
    """A reading, named by how it lies on the track's model."""

    electrodes: int
    tip_at: int = 0  # the model's electrodes nearest to its two ends
    end_at: int = 0


OWN, NONE = Answer(-1), Answer(0)
"""The model itself, and none of the readings."""


class Beliefs:
    def __init__(self) -> None:
        self.votes = 0
        self._scores = {OWN: 0.0, NONE: 0.0}
        self._unheard = 0.0  # the score of a reading that no picture has offered yet

    def vote(self, probabilities: dict[Answer, float]) -> Answer:
        """Adds one picture, and returns the reading that is now believed most."""
        probabilities = probabilities | {NONE: 1 - sum(probabilities.values())}
        scores = {
            answer: _KEPT * self._scores.get(answer, self._unheard)
            + math.log(max(probabilities.get(answer, 0), _LEAST))
            for answer in self._scores.keys() | probabilities.keys()
        }
        self._unheard, self.votes = _KEPT * self._unheard + math.log(_LEAST), self.votes + 1
        self._scores = {a: score for a, score in scores.items() if score > self._unheard + 0.1 or a in (OWN, NONE)}
        return max(sorted(self._scores.keys() - {NONE}), key=self._scores.__getitem__)

    def probability(self, answer: Answer = OWN) -> float:
        return 1 / sum(math.exp(score - self._scores[answer]) for score in self._scores.values())

    def take_over(self, answer: Answer) -> None:
        """The model has become that reading, so the other readings' names no longer hold."""
        own = self._scores.pop(answer)
        self._scores = {OWN: own, NONE: math.log(sum(map(math.exp, self._scores.values())))}
