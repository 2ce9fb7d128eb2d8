"""Choosing a back end."""

import numpy as np

from cathedge.errors import InputError
from cathedge.inference.backend import Backend
from cathedge.inference.bundle import Bundle
from cathedge.inference.cpu import CpuBackend


def open_backend(name: str, bundle: Bundle) -> Backend:
    """Warmed up, so that the first picture is as quick as the rest."""
    if name not in ("auto", "cpu"):
        raise InputError(f"no back end {name!r}")
    backend = CpuBackend(bundle.detector)
    backend.detect(np.zeros((512, 512), np.uint8), (0, 0, 511, 511))
    return backend
