"""The clock of every `_us` field. V4L2 drivers stamp with it too."""

import time


def now_us() -> int:
    return time.monotonic_ns() // 1000
