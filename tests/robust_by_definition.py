"""The robust test as `docs/robust_test.md` defines it, with plain n x n matrices and loops."""

from itertools import permutations

import numpy as np

import ascakit as ak
from ascakit._structured import dense


def unbalanced(counts, a=2, b=3):
    cells = ak.datasets.factorial({"A": a, "B": b})
    table = cells.loc[cells.index.repeat(counts)].reset_index(drop=True)
    return table.assign(x=np.random.default_rng(5).uniform(size=len(table)))


def projectors(model, term):
    space = model.design.space
    basis = dense(space.row_basis @ space.hypotheses[term])
    H = basis @ basis.T
    return H, H + np.eye(len(H)) - dense(space.row_basis @ space.row_basis.T)


def without_blocks(matrix, left, right, same_cluster):
    """Return ``matrix - left V right`` with zeros within the clusters, and the block-diagonal V."""
    first, second = np.nonzero(same_cluster)
    system = left[np.ix_(first, first)] * right[np.ix_(second, second)]
    blocks = np.zeros_like(matrix)
    blocks[first, second] = np.linalg.lstsq(system, matrix[first, second], rcond=1e-10)[0]
    return matrix - left @ blocks @ right, blocks


def studentised(G, H, R, cluster, sizes=None):
    """Return Z. `sizes` counts each cluster's contrasts, if the model fits its mean."""
    M, same = R - H, cluster[:, None] == cluster
    A, (X, V) = without_blocks(H, R, R, same)[0], without_blocks(G @ M, R, M, same)
    members = [np.flatnonzero(cluster == c) for c in np.unique(cluster)]
    sizes = [len(rows) for rows in members] if sizes is None else sizes
    of_x = of_v = of_v_shown = 0
    for (i, k), (j, m) in permutations(zip(members, sizes, strict=True), 2):
        ij, ii, jj = np.ix_(i, j), np.ix_(i, i), np.ix_(j, j)
        of_x += np.sum(A[ij] * X[ij]) ** 2 / (R[ii].trace() / k * M[jj].trace() / m)
        predicted = np.sum(A[ij] ** 2) * abs(V[ii].trace() / k * V[jj].trace() / m)
        rho2 = np.sum(M[ij] ** 2) / np.linalg.norm(M[ii]) / np.linalg.norm(M[jj])
        of_v, of_v_shown = of_v + predicted, of_v_shown + predicted * (1 - rho2)
    return np.sum(A * G) / np.sqrt(of_x / of_v_shown * of_v)
