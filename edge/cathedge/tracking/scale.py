"""The working scale, as picture pixels per working pixel: from a known scale, or from how large electrodes look."""

import math

import numpy as np

from cathedge.inference.backend import LARGEST_WINDOW_PX
from cathedge.inference.preprocess import WORKING_MM_PER_PX
from cathedge.tracking.sighting import Exposure, Sighting, Surveyor

_FINEST_MM, _COARSEST_MM = 0.09, 0.65
_USUAL_FIELD_MM = 165.0
TOLERANCE = 0.13
"""The detector learned this much spread in the logarithm of the scale."""


def shrink_for(mm_per_px: float, exposure: Exposure) -> float:
    """A whole number where that is near enough, since averaging whole pixels is much faster."""
    shrink = WORKING_MM_PER_PX / mm_per_px
    whole = max(round(shrink), 1)
    return max(
        whole if abs(math.log(shrink / whole)) < TOLERANCE else shrink, max(exposure.picture.shape) / LARGEST_WINDOW_PX
    )


def _read(sighting: Sighting) -> tuple[float, float | None]:
    """How much there is that looks like electrodes, and the picture's mm per pixel that they suggest."""
    candidates = sighting.detection.on_host().candidates
    weights = candidates["electrode"].astype(float) ** 6
    if weights.sum() < 1:
        return float(weights.sum()), None
    log_scale = np.average(candidates["log_scale"], weights=weights)
    return float(weights.sum()), WORKING_MM_PER_PX * math.exp(log_scale) / float(sighting.shrink.mean())


def usual_scale(exposure: Exposure) -> float:
    """The mm per pixel of a usual field of view."""
    left, top, right, bottom = exposure.opening[:4]
    return float(np.clip(_USUAL_FIELD_MM / max(right - left, bottom - top), _FINEST_MM, _COARSEST_MM))


def find_scale(surveyor: Surveyor, exposure: Exposure, start_mm: float | None = None) -> float | None:
    """An estimate of mm per pixel, good to about a fifth; None where nothing looks like electrodes."""
    finest, coarsest = (
        _FINEST_MM,
        min(_COARSEST_MM, WORKING_MM_PER_PX * LARGEST_WINDOW_PX / max(exposure.picture.shape)),
    )
    first = float(np.clip(start_mm or usual_scale(exposure), finest, coarsest))
    best, most, tried = first, 0.0, list[float]()
    for guess in (first * factor for factor in (1, 0.55, 1.8, 3.2, 0.3)):
        for _ in range(3):
            if not finest / 1.3 < guess < coarsest * 1.3 or any(abs(math.log(guess / t)) < TOLERANCE for t in tried):
                break
            tried.append(guess)
            evidence, suggested = _read(surveyor.look(exposure, shrink_for(guess, exposure)))
            if suggested is None:
                break
            # Seen at the wrong scale, other things pass for electrodes.
            evidence *= math.exp(-((math.log(suggested / guess) / 0.35) ** 2))
            if evidence > most:
                best, most = suggested, evidence
            guess = suggested
        if most > 4 or (most > 2 and len(tried) >= 3):
            break
    return float(np.clip(best, finest, coarsest)) if most > 1 else None


class WorkingScale:
    """The picture's scale where that is known, and else a running estimate."""

    _RETRY_S = 2.0

    def __init__(self, surveyor: Surveyor) -> None:
        self.mm_per_px = math.nan
        self._surveyor, self._confirmed, self._sought_s = surveyor, False, -math.inf

    def shrink(self, exposure: Exposure) -> float:
        return shrink_for(self.mm_per_px, exposure)

    def choose(self, exposure: Exposure) -> None:
        """Until a catheter confirms an estimate, it is sought again now and then."""
        if exposure.mm_per_px:
            self.mm_per_px, self._confirmed = exposure.mm_per_px, True
        if self._confirmed or exposure.time_s - self._sought_s < self._RETRY_S:
            return
        self.mm_per_px, self._sought_s = find_scale(self._surveyor, exposure) or usual_scale(exposure), exposure.time_s

    def refine(self, exposure: Exposure, log_scales: list[float]) -> None:
        """Tracked electrodes tell the scale better than any one picture does."""
        if log_scales and not exposure.mm_per_px:
            said_mm = WORKING_MM_PER_PX * math.exp(sum(log_scales) / len(log_scales)) / self.shrink(exposure)
            self.mm_per_px *= (said_mm / self.mm_per_px) ** 0.1
            self._confirmed = True

    def zoom(self, exposure: Exposure) -> float:
        """After a change of view: how much larger things have become, or 1 if that is within the estimate's error."""
        before_mm = self.mm_per_px
        if math.isnan(before_mm):
            return 1.0
        now_mm = exposure.mm_per_px or find_scale(self._surveyor, exposure, before_mm)
        if now_mm and abs(math.log(now_mm / before_mm)) > 1.5 * TOLERANCE:
            self.mm_per_px = now_mm
        return before_mm / self.mm_per_px
