"""Generalised linear models of counts and presences, for all variables at once."""
