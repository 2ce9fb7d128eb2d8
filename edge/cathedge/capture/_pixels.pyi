from cathedge.arrays import Floats, Indices, Picture

def luma(
    data: memoryview, width: int, height: int, stride: int, step: int, first: int, limited: bool
) -> Picture | None:
    """Every `step`th byte of each row, at full range. None if `data` is too short."""

def sample(picture: Picture) -> Indices:
    """Along 64 strips: sums of 2 x 4 blocks, and one pixel of each block. (2, 64, blocks)."""

def compare(now: Indices, before: Indices) -> Floats:
    """(6, 16, 16), in grey levels for each tile: the mean change of blocks, and of pixels; the grain of the
    blocks; the largest change of a block; the mean level; the brightest pixel."""

def nearest(earlier: Indices, sketch: Indices, limit: int) -> int:
    """The row with the least absolute difference from `sketch`, or -1 if none is under `limit`."""

def summarise(measures: Floats, moved_grey: float) -> tuple[int, int, float, float, float, int, int]:
    """Tiles that show X-ray; tiles that changed by `moved_grey`; the former's median change, fine change and grain;
    those in which something dark moved; and the most of these in two neighbouring rows."""

def sketch(blocks: Indices, before: Indices, out: Indices) -> int:
    """Fills `out` with evenly spaced blocks, and returns its distance from `before`."""

def same(now: Indices, before: Indices) -> bool: ...
