"""Permutation score tests of a generalised linear model."""
