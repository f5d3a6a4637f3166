"""The matrix A of `studentised.py`, and which designs have one.

``A = H - R D R`` has a zero diagonal, or zero diagonal blocks if rows come in clusters. So
``T = trace(A G)`` is a leave-one-out quadratic form: with independent clusters and no effect, its
mean is zero under any heteroscedasticity.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ascakit._groups import combine
from ascakit._structured import dense
from ascakit._tolerances import NEGLIGIBLE
from ascakit._types import Bools, Floats, Ints
from ascakit.inference.resampling.hypothesis import Hypothesis
from ascakit.inference.resampling.robust.rows import Rows
from ascakit.inference.resampling.robust.unit_rows import UnitRows

# With two, as in 2 + 2 samples, the standard error rests on a single product of residuals. That
# can vanish by coincidence, and did cost two thirds of the F-test's power.
LEAST_ERROR_DF = 3
# From here on, Student's t at 5% is under a fifth above the normal value.
_LEAST_DF_OF_REPLICATED_BLOCKS = 8
_SLACK, _NO_LEVERAGE = 1e-6, 1e-22


@dataclass(frozen=True, eq=False)
class ZeroDiagonalForm:
    """The matrix ``A = H - R D R``: the nearest to H among those with a zero diagonal.

    Attributes
    ----------
    rows : Rows
    hypothesis : Hypothesis
    """

    rows: Rows
    hypothesis: Hypothesis

    @property
    def groups(self) -> Ints:
        """For each row, its subject's combination of the fixed factors."""
        return self.hypothesis.groups[self.rows.subject]

    @cached_property
    def unreplicated(self) -> Bools:
        """Marks the rows of leverage 1, such as the only sample of a cell.

        Their variance cannot be told from their effect, so they stay on A's diagonal.
        """
        return self.rows.m_diagonal <= NEGLIGIBLE

    @cached_property
    def cell_entries(self) -> Floats:
        """The `entries`, once for all the rows of a cell."""
        rows, unreplicated = self.rows, self.unreplicated
        free = ~rows.on_entries(unreplicated) if unreplicated.any() else True
        return rows.by_cell(rows.solve(rows.term_blocks, free))

    @property
    def entries(self) -> Floats:
        """The entries of the block-diagonal D, which solve ``blocks(R D R) = blocks(H)``."""
        return self.rows.by_row(self.cell_entries)

    @property
    def error_df(self) -> float:
        """The residual df of the units that the term bears on, counted in clusters."""
        rows = self.rows
        involved = rows.cluster_means(rows.term_leverages) > _NO_LEVERAGE
        return float(rows.cluster_means(rows.m_diagonal) @ involved)

    @property
    def confounded_with_variances(self) -> bool:
        """Whether unequal variances can mimic some effect wholly, so that A does not see it.

        An effect m adds ``m' A m = m' m - m' D m``. Covariates in pairs of samples can void that.
        """
        try:
            rows, entries = self.rows, self.entries
        except FloatingPointError:
            return True
        if rows.largest_eigenvalues(entries).max() < 1 - _SLACK:
            return False
        term = dense(rows.term)
        return bool(np.linalg.eigvalsh(term.T @ rows.times(entries, term))[-1] > 1 - _SLACK)


def form_on(rows: Rows | None, hypothesis: Hypothesis) -> ZeroDiagonalForm | None:
    """Build the form, unless the rows are too few or cannot tell an effect from variances."""
    if rows is None:
        return None
    form = ZeroDiagonalForm(rows, hypothesis)
    if form.error_df < LEAST_ERROR_DF - _SLACK or form.confounded_with_variances:
        return None
    # A term that each subject has of its own, such as one nested in them, has no replicates here.
    unreplicated = rows.term_leverages @ form.unreplicated
    return None if rows.clustered and unreplicated > hypothesis.df - 1 + _SLACK else form


def form_on_clusters(hypothesis: Hypothesis, cluster: Ints) -> ZeroDiagonalForm | None:
    """Take whole subjects as the clusters, with any covariance within them."""
    basis = dense(hypothesis.space.row_basis)
    rows = Rows.in_clusters(cluster, basis @ hypothesis.basis, basis @ hypothesis.nuisance())
    return form_on(rows.with_exact_fits_apart(), hypothesis)


def _on_subjects(hypothesis: Hypothesis) -> ZeroDiagonalForm | None:
    subjects = hypothesis.random_strata
    rows = Rows.within_clusters(hypothesis, subjects) if subjects.names else None
    if (form := form_on(rows, hypothesis)) is None:
        return None
    # Experimental blocks with replicates are no time series. If few, they waste those as clusters.
    cells = combine([subjects.codes, hypothesis.groups], len(subjects.codes))
    in_blocks = np.bincount(cells).max() > 1 and form.rows.clustered
    return None if in_blocks and form.error_df < _LEAST_DF_OF_REPLICATED_BLOCKS else form


def form_of(hypothesis: Hypothesis) -> ZeroDiagonalForm | None:
    """Allow any covariance within subjects if they suffice, and else take units as independent."""
    return _on_subjects(hypothesis) or form_on(UnitRows(hypothesis), hypothesis)
