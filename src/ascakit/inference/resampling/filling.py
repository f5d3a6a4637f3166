"""Filling gaps anew for a term's test, from the model without that term."""

from dataclasses import replace

import numpy as np

from ascakit._linalg import column_squares, row_squares
from ascakit._types import Floats
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.inner_products import GramDecomposition
from ascakit.factorize.missing.patches import Patch, Patches
from ascakit.factorize.missing.submodel import Submodel
from ascakit.inference.resampling.evidence import Evidence, can_hold_products
from ascakit.inference.resampling.hollow import HollowForm
from ascakit.inference.resampling.hypothesis import Hypothesis
from ascakit.inference.resampling.missing import Shortfall
from ascakit.inference.resampling.scores import ClusterScores, RowScores, Scores

_FEW_ROWS = 200
# Both bound a leverage times the root of the number of variables. Below them, the quick route
# and the full one agree to about a tenth of the statistic's standard deviation.
_SLIGHT_SHIFT, _SLIGHT_TERM = 0.3, 0.15


class _Refill:
    """The data, fitted without the term that has this subspace, by that model's patches."""

    def __init__(self, data: Decomposition, subspace: Floats, patches: Patches) -> None:
        self.data, self.subspace, self.patches = data, subspace, patches
        patches.keep()
        self.term, self.effect = data.space.basis @ subspace, subspace.T @ data.coordinates

    def _misfit(self, patch: Patch) -> tuple[Floats, Floats]:
        """Return the term's fit in each cell, and by how much the old fill exceeds the new."""
        fit = self.term @ self.effect[:, patch.columns]
        return fit, patch.solve(patch.own(fit))

    def residuals(self, patch: Patch) -> Floats:
        """Return rows x variables: the residuals of a patch's variables, zero in their gaps."""
        fit, misfit = self._misfit(patch)
        fit += patch.fitted(misfit)[..., 0]
        residuals = fit.take(self.data.space.cell, axis=0)
        residuals += self.data.residuals[:, patch.columns]
        residuals[patch.rows, patch.owner] = 0
        return residuals

    def table(self) -> Decomposition:
        """Return a copy of the data with the new fill."""
        values = self.data.values()
        for patch in self.patches:
            values[patch.rows, patch.columns[:, None]] -= self._misfit(patch)[1][..., 0]
        return Decomposition.of(values, self.data.space)

    @property
    def moves_residuals(self) -> bool:
        """Whether the term takes so much of each row that the new fill changes its residual."""
        return bool(np.sqrt(self.effect.size) * row_squares(self.term).max() > _SLIGHT_TERM)

    def new_effect(self) -> Decomposition:
        """Return the term's coordinates under the new fill, beside the old residuals."""
        effect = self.effect.copy()
        for patch in self.patches:
            effect[:, patch.columns] -= patch.along(self.term, self._misfit(patch)[1])[..., 0].T
        return Decomposition(self.data.space, self.subspace @ effect, self.data.residuals)

    def survey(self, scores: Scores | None = None, gram: Floats | None = None) -> Shortfall:
        """Pass over the residuals once, and add them to any scores and inner products."""
        total, n_variables = self.data.total_ss or 1, self.data.shape[1]
        squares, df = np.empty(n_variables), np.empty(n_variables)
        for patch in self.patches:
            residuals, columns = self.residuals(patch), patch.columns
            squares[columns] = column_squares(residuals)
            df[columns] = self.patches.model.residual_df - patch.lost_df
            if scores is not None:
                scores.add(patch, residuals, squares[columns] / np.maximum(df[columns], 1) / total)
            if gram is not None:
                gram += residuals @ residuals.T
        return Shortfall(self.patches, squares, df)


def _needs_products(evidence: Evidence, model: Submodel, *, clustered: bool) -> bool:
    """Tell whether the robust test's products must each be corrected, and not just their sum."""
    gaps = evidence.data.gaps
    assert gaps is not None
    if len(gaps) <= _FEW_ROWS or evidence.correction is not None:
        return True
    if not (clustered or can_hold_products(*gaps.shape)):
        return False
    if model.group is not None and not clustered:
        return True
    # Gaps that fall evenly on the rows shift the products only in proportion to squared leverage.
    rates = gaps.mean(axis=1)
    uneven = np.bincount(model.cell, np.abs(rates - rates.mean()))[:, None] * model.basis
    shifts = np.einsum("ij,ij->i", model.basis @ (model.basis.T @ uneven), model.basis)
    shifts += rates.mean() * row_squares(model.basis) ** 2
    return bool(np.sqrt(gaps.shape[1]) * shifts.max() > _SLIGHT_SHIFT)


def _refilled_correction(evidence: Evidence, nuisance: Floats, sizes: Floats) -> Floats | None:
    """Do to a correction for the observed units' noise what the fill does to it on average."""
    if evidence.correction is None:
        return None
    assert evidence.data.gaps is not None
    basis = np.asarray(evidence.data.rows(nuisance))
    observed = (~evidence.data.gaps @ sizes)[:, None] * basis
    fit = observed @ np.linalg.pinv(basis.T @ observed, rcond=1e-9, hermitian=True)
    once = np.asarray(evidence.correction - fit @ (basis.T @ evidence.correction))
    return np.asarray(once - (once @ basis) @ fit.T)


def _for_robust_test(
    evidence: Evidence, hypothesis: Hypothesis, form: HollowForm, model: Submodel
) -> Evidence:
    data, clustered = evidence.data, form.rows.clustered
    assert data.gaps is not None
    by_products = _needs_products(evidence, model, clustered=clustered)
    depth = hypothesis.df if clustered else min(hypothesis.df, model.rank)
    refill = _Refill(data, hypothesis.basis, Patches(data.gaps, model, depth, square=by_products))
    scores = (
        ClusterScores(model, refill.term, hypothesis.random_strata.codes)
        if clustered
        else RowScores(model, refill.term)
    )
    # Inner products spare a copy of the data, but the bias from scaling needs each variable.
    if (by_products or data.wide) and evidence.sensitivity is None:
        gram = np.zeros((len(data.gaps), len(data.gaps)))
        shortfall = refill.survey(scores, gram)
        filled: Decomposition = GramDecomposition.of_gram(gram, data.space)
    else:
        shortfall = refill.survey(scores)
        filled = refill.table() if by_products or refill.moves_residuals else refill.new_effect()
    if not data.above_rounding(shortfall.squares.sum()):
        return Evidence(Decomposition.of(np.zeros((len(data.gaps), 1)), data.space))
    correction = _refilled_correction(evidence, hypothesis.nuisance(), shortfall.squares)
    evidence = replace(evidence, data=filled, correction=correction, spread=scores.spread)
    if by_products:
        lost = shortfall.with_unequal_noise(form.rows, evidence.gram(hypothesis.basis))
        return evidence.corrected(lost)
    share = scores.share
    return replace(evidence.shrunk(hypothesis.basis, share), spread=share * evidence.spread)


def fill_for_test(
    evidence: Evidence, hypothesis: Hypothesis, form: HollowForm | None = None
) -> Evidence:
    """Fill any gaps from the model without the term, and correct for the noise that they lack.

    With the `form` of a robust test, that noise may differ between its clusters.
    """
    data = evidence.data
    if data.gaps is None or data.observed_df is None:
        return evidence
    if not data.observed_df.any():
        raise ValueError(
            f"No error degrees of freedom remain to test {hypothesis.term.name!r}: too many values "
            "are missing in every variable. Leave the highest interaction out of the formula."
        )
    model = Submodel.of(data.space, hypothesis.nuisance())
    if form is not None:
        return _for_robust_test(evidence, hypothesis, form, model)
    refill = _Refill(data, hypothesis.basis, Patches(data.gaps, model, square=True))
    return replace(evidence, data=refill.table()).corrected(refill.survey().with_equal_noise())
