"""Ordinary clients of the service that serve other software."""
