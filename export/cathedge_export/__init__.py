"""Simulators, networks, training, ONNX export and evaluation."""
