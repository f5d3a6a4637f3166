"""The parts of `cross_validate`: what is fitted, one fold, and fast ways through all folds."""
