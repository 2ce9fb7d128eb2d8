"""Sources of frames, and what can be told of a frame before any tracking."""
