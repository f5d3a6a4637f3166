"""The tests and cross-validation of the relatives of ASCA in ``ascakit.methods``."""
