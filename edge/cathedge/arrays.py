"""Names for the arrays that pass between modules. Arrays are (row, column); points are (x, y)."""

from typing import Any

from numpy.typing import NDArray

Picture = NDArray[Any]
"""Grey levels, uint8, (rows, columns); dense things are dark."""

Points = NDArray[Any]
"""Floating-point coordinates along the last axis."""

Floats = NDArray[Any]
Indices = NDArray[Any]
Mask = NDArray[Any]
