"""Corrections for what reducing, imputing, ranking or scaling the data does to a test."""
