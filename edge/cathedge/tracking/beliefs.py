"""Which reading of a catheter is true, from the votes of several pictures."""

import math
from typing import NamedTuple

# Pictures repeat each other's mistakes, so their evidence does not simply add. Which end of a lasso is its tip
# rests on one faint cue that hardly changes, so there it adds even less.
_KEPT, _KEPT_OF_LASSO = 0.7, 0.45
_LEAST = 0.005  # no one picture rules a reading out
_UNOFFERED = 0.35  # a picture that cannot be read says little against a reading that it did not offer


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

    def vote(self, probabilities: dict[Answer, float], lasso: bool) -> Answer:
        """Adds one picture, and returns the reading that is now believed most."""
        kept, none = _KEPT_OF_LASSO if lasso else _KEPT, 1 - sum(probabilities.values())
        unoffered = max(_UNOFFERED * none, _LEAST)
        shares = {answer: max(probability, unoffered) for answer, probability in probabilities.items()}
        shares[NONE] = max(none, _LEAST)
        scores = {
            answer: kept * self._scores.get(answer, self._unheard) + math.log(shares.get(answer, unoffered))
            for answer in self._scores.keys() | shares.keys()
        }
        self._unheard, self.votes = kept * self._unheard + math.log(unoffered), self.votes + 1
        self._scores = {a: score for a, score in scores.items() if score > self._unheard + 0.1 or a in (OWN, NONE)}
        return max(sorted(self._scores.keys() - {NONE}), key=self._scores.__getitem__)

    def probability(self, answer: Answer = OWN) -> float:
        return 1 / sum(math.exp(score - self._scores[answer]) for score in self._scores.values())

    def take_over(self, answer: Answer) -> None:
        """The model has become that reading, so the other readings' names no longer hold."""
        own = self._scores.pop(answer)
        self._scores = {OWN: own, NONE: math.log(sum(map(math.exp, self._scores.values())))}
