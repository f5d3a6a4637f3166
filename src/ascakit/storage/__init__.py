"""Saving models and results in a file that later releases can read."""

from ascakit.storage.saving import load, save

__all__ = ["load", "save"]
