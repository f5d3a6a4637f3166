"""Small designs, and plain dense algebra to check the library's against."""

import numpy as np

from ascakit._structured import dense
from ascakit.datasets.simulation import factorial


def crossed(replicates=2, **levels):
    return factorial(levels, replicates)


def recompressed(table, n_lost, seed=0):
    lost = np.random.default_rng(seed).choice(table.index, n_lost, replace=False)
    return table.drop(index=lost)


def visits(n_subjects=10, n_times=3):
    """Subjects with their own labels, in two groups."""
    table = crossed(1, subject=n_subjects, time=n_times)
    number = np.arange(len(table)) // n_times
    return table.assign(group=np.where(number % 2, "treated", "control"), age=20 + 3 * number)


def noise(n_rows, n_columns=3, seed=0):
    return np.random.default_rng(seed).standard_normal((n_rows, n_columns))


def dummies(table, *names):
    groups = table.groupby(list(names)).ngroup().to_numpy()
    return np.eye(groups.max() + 1)[groups]


def projector(*blocks):
    matrix = np.column_stack(blocks)
    return matrix @ np.linalg.pinv(matrix, rcond=1e-10)


def hypothesis(design, term):
    basis = dense(design.space.row_basis @ design.space.hypotheses[term])
    return basis @ basis.T


def coordinates(design, values):
    return design.space.row_basis.T @ values


def effect(design, term, values):
    mapping = design.effect_map([term])
    return design.space.row_basis @ mapping.span @ mapping.estimator @ coordinates(design, values)


def errors(design):
    return {name: str(error) for name, error in design.error_terms.items()}


def random_terms(design):
    return [name for name, term in design.terms.items() if term.random]
