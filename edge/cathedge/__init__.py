"""Catheter tracking at the bedside. Importing this package loads nothing heavy."""
