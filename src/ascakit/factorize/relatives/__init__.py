"""The arithmetic of the relatives of ASCA, whose public functions are in ``ascakit.methods``."""
