from cathedge.arrays import Floats, Picture

SAMPLES: int
THUMBNAIL: int

def glance(picture: Picture) -> tuple[Picture, Picture, tuple[int, int, int, int]]:
    """Square samples, their thumbnail, and how many samples the left, top, right and bottom blades cover."""

def detail(inside: Picture, lit: Picture) -> Floats:
    """Local contrast in the logarithm, limited to 1 either way, and 0 where `lit` is."""
