"""The robust test: a zero-diagonal quadratic form, studentised, and its null distributions."""
