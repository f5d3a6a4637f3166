"""The design's part of the robust test: a quadratic form in which no unit meets itself.

R projects on the term and the residuals. Among the matrices ``R X R``, the *hollow* ones have a
zero diagonal; for rows that come in clusters, zero diagonal blocks.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ascakit._types import Bools, Floats
from ascakit.inference.resampling.hypothesis import Hypothesis
from ascakit.inference.resampling.rows import Rows, UnitRows

LEAST_ERROR_DF = 8
# With less of its own residual than this, a row's noise cannot be told from its effect.
# Some designs leave exactly a fifth, which rounding must not decide.
_LONE = 0.2 - 1e-9
_LEAST_PAIR_SHARE = 0.25
_LEAST_HOLLOW_DF = 0.05


@dataclass(frozen=True, eq=False)
class HollowForm:
    """The matrix ``A = H - R D R`` that is closest to the term's projector H among hollow ones.

    Attributes
    ----------
    rows : Rows
    error_df : float
        The error's degrees of freedom, counted in clusters.
    lone : ndarray
        Marks the rows that stay on A's diagonal, such as the only sample of a cell.
    """

    rows: Rows
    error_df: float
    lone: Bools

    @cached_property
    def cell_entries(self) -> Floats:
        """The `entries`, once for all the rows of a cell."""
        rows = self.rows
        return rows.by_cell(rows.solve(rows.term_blocks, ~self.lone if self.lone.any() else True))

    @property
    def entries(self) -> Floats:
        """The entries of the block-diagonal D."""
        return self.rows.by_row(self.cell_entries)

    @cached_property
    def lone_weights(self) -> Floats:
        """A's diagonal at the lone rows."""
        if not self.lone.any():
            return np.empty(0)
        return (self.rows.term_blocks - self.rows.reach(self.entries))[self.lone]

    def own_part(self, blocks: Floats) -> float:
        """Return what to take from a term's sum of squares to leave its cross-products.

        `blocks` are the diagonal ones of the inner products of rows that R leaves unchanged.
        """
        lone = self.lone_weights @ blocks[self.lone] if self.lone.any() else 0
        return float(self.entries @ blocks + lone)


def pair_shares(kept: Floats, other_kept: Floats, overlap: Floats) -> Floats:
    """Return the share of the variance of two rows' product that survives in residuals."""
    product = np.multiply.outer(kept, other_kept)
    shares: Floats = product - overlap
    product *= _LEAST_PAIR_SHARE
    return np.maximum(shares, product, out=shares)


def clustered_form(hypothesis: Hypothesis) -> HollowForm | None:
    """Allow any correlation within subjects, if there are enough of them to tell."""
    clusters = hypothesis.random_strata
    if not clusters.names or np.bincount(clusters.codes).max() < 3:
        return None
    rows = Rows.of_clusters(hypothesis, clusters)
    if rows is None:
        return None
    error_df = hypothesis.space.residual_df / rows.sizes.mean()
    if error_df < LEAST_ERROR_DF or rows.residual_share.min() < _LONE:
        return None
    return HollowForm(rows, error_df, np.zeros(len(rows.cluster), dtype=bool))


def hollow_form(hypothesis: Hypothesis) -> HollowForm | None:
    """Build the form for clusters or else for single units; None if too few df remain."""
    error_df = hypothesis.space.residual_df
    if error_df < LEAST_ERROR_DF:
        return None
    if (form := clustered_form(hypothesis)) is None:
        rows = UnitRows(hypothesis)
        lone = rows.residual_share < _LONE
        if (~lone).sum() < LEAST_ERROR_DF:
            return None
        form = HollowForm(rows, error_df, lone)
    # Between fixed pairs, such as subjects seen twice, unequal noise can mimic all of an effect.
    # Then the form is zero, and only rounding would be left to test.
    left = hypothesis.df - form.entries @ form.rows.term_blocks
    return form if left >= _LEAST_HOLLOW_DF else None
