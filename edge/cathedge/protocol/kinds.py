"""The closed sets of words on the wire."""

from enum import Enum

MAX_CATHETERS = 6


class Kind(str, Enum):
    CORONARY_SINUS = "coronary_sinus"
    ABLATION = "ablation"
    LASSO = "lasso"
    OTHER = "other"


class TrackState(str, Enum):
    SEARCHING = "searching"
    TRACKING = "tracking"
    UNCERTAIN = "uncertain"
    LOST = "lost"


class SourceState(str, Enum):
    LIVE = "live"
    HELD = "held"
    REPLAY = "replay"
    NO_SIGNAL = "no_signal"
