"""Hypothesis arithmetic in C headers, with Cython and CUDA drivers over them."""
