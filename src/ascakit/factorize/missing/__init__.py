"""Least squares on each variable's observed rows, as Woodbury downdates of the complete fit."""
