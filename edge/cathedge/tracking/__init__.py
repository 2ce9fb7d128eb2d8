"""Electrode detection, catheter models, and following them from picture to picture."""
