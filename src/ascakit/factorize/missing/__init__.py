"""Least squares on each variable's observed rows, as patches on the complete fit."""
