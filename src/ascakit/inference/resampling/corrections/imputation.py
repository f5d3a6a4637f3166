"""Imputing missing values again for a term's test, from the model without that term."""

from dataclasses import replace

import numpy as np

from ascakit._checks import InputError
from ascakit._linalg import column_squares, complement
from ascakit._structured import Matrix, dense
from ascakit._tolerances import NEGLIGIBLE
from ascakit._types import Floats
from ascakit.factorize.decomposition import Decomposition, InMemory
from ascakit.factorize.missing.downdates import Downdate, Downdates
from ascakit.factorize.missing.submodel import Submodel
from ascakit.factorize.partition import GramPartition, Partition
from ascakit.inference.resampling.corrections.imputation_bias import ImputationBias
from ascakit.inference.resampling.corrections.imputation_variance import (
    ClusterScores,
    RowScores,
    Scores,
)
from ascakit.inference.resampling.hypothesis import Hypothesis
from ascakit.inference.resampling.problem import TermProblem
from ascakit.inference.resampling.robust.form import ZeroDiagonalForm
from ascakit.inference.resampling.robust.rows import Rows
from ascakit.inference.resampling.unit_data import UnitData, can_hold_products


class _Reimputation:
    """The data, fitted without the term that has this subspace, by Woodbury downdates."""

    def __init__(self, data: Decomposition, subspace: Matrix, downdates: Downdates) -> None:
        self.data, self.subspace, self.downdates = data, subspace, downdates
        downdates.keep()
        self.term, self.effect = data.space.basis @ subspace, subspace.T @ data.coordinates

    def _misfit(self, downdate: Downdate) -> tuple[Floats, Floats]:
        """Return the term's fit in each cell, and the old imputed values less the new."""
        fit = self.term @ self.effect[:, downdate.columns]
        return fit, downdate.solve(downdate.own(fit))

    def residuals(self, downdate: Downdate) -> Floats:
        """Return rows x variables: the residuals of a downdate's variables, 0 where missing."""
        fit, misfit = self._misfit(downdate)
        fit += downdate.fitted(misfit)[..., 0]
        residuals = fit.take(self.data.space.cell, axis=0)
        residuals += self.data.residuals[:, downdate.columns]
        residuals[downdate.rows, downdate.owner] = 0
        return residuals

    def table(self) -> Decomposition:
        """Return a copy of the data with the new imputed values."""
        values = self.data.values()
        for downdate in self.downdates:
            values[downdate.rows, downdate.columns[:, None]] -= self._misfit(downdate)[1][..., 0]
        return InMemory.of(values, self.data.space)

    def estimate_bias(
        self, scores: Scores | None = None, gram: Floats | None = None
    ) -> ImputationBias:
        """Pass over the residuals once, and add them to any scores and inner products."""
        total, n_variables = self.data.total_ss or 1, self.data.shape[1]
        squares, df = np.empty(n_variables), np.empty(n_variables)
        for downdate in self.downdates:
            residuals, columns = self.residuals(downdate), downdate.columns
            squares[columns] = column_squares(residuals)
            df[columns] = self.downdates.model.residual_df - downdate.lost_df
            if scores is not None:
                scores.add(
                    downdate, residuals, squares[columns] / np.maximum(df[columns], 1) / total
                )
            if gram is not None:
                gram += residuals @ residuals.T
        return ImputationBias(self.downdates, squares, df)


def reimputed(data: Decomposition, hypothesis: Hypothesis) -> Decomposition:
    """Split the units by a hypothesis's model, with missing values imputed without its term."""
    if data.space is not hypothesis.space:
        data = data.within(hypothesis.space)
    if data.missing_mask is None:
        return data
    downdates = Downdates(data.missing_mask, Submodel.of(data.space, hypothesis.nuisance()))
    return _Reimputation(data, hypothesis.basis, downdates).table()


def completed_gram(data: Decomposition, model: Matrix, rows: Rows) -> Floats:
    """Estimate the inner products that a part of the model would leave of the complete data."""
    assert data.missing_mask is not None
    downdates = Downdates(data.missing_mask, Submodel.of(data.space, model), square=True)
    gram = np.zeros((len(data.missing_mask), len(data.missing_mask)))
    bias = _Reimputation(data, complement(model), downdates).estimate_bias(gram=gram)
    return gram + bias.heteroscedastic(rows, gram)


def _corrects_each_product(units: UnitData) -> bool:
    """Tell whether a units x units matrix can be held. If not, only T's own sum is corrected."""
    return units.correction is not None or can_hold_products(*units.data.shape)


def _correction_after_imputation(units: UnitData, nuisance: Matrix, sizes: Floats) -> Floats | None:
    """Return ``(I - P) C (I - P)'``: the units' correction C, carried through the imputation.

    P is the weighted least-squares projector on the nuisance terms. A unit's weight is the sum of
    `sizes` over the variables in which it is observed.
    """
    if units.correction is None:
        return None
    assert units.data.missing_mask is not None
    basis = dense(units.data.table.rows(nuisance))
    observed = (~units.data.missing_mask @ sizes)[:, None] * basis
    fit = observed @ np.linalg.pinv(basis.T @ observed, rcond=NEGLIGIBLE, hermitian=True)
    once = dense(units.correction - fit @ (basis.T @ units.correction))
    return np.asarray(once - (once @ basis) @ fit.T)


def _for_robust_test(problem: TermProblem, form: ZeroDiagonalForm, model: Submodel) -> TermProblem:
    hypothesis, units, clustered = problem.hypothesis, problem.units, form.rows.clustered
    data = units.data.table
    assert data.missing_mask is not None
    by_products = _corrects_each_product(units)
    depth = hypothesis.df if clustered else min(hypothesis.df, model.rank)
    reimputation = _Reimputation(
        data, hypothesis.basis, Downdates(data.missing_mask, model, depth, square=by_products)
    )
    scores = (
        ClusterScores(model, reimputation.term, hypothesis.random_strata.codes)
        if clustered
        else RowScores(model, reimputation.term)
    )
    if by_products:  # inner products spare a copy of the data
        gram = np.zeros((len(data.missing_mask), len(data.missing_mask)))
        bias = reimputation.estimate_bias(scores, gram)
        imputed: Partition = GramPartition(data.space, gram)
    else:
        bias = reimputation.estimate_bias(scores)
        imputed = reimputation.table()
    if not data.above_rounding(bias.squares.sum()):
        zeros = InMemory.of(np.zeros((len(data.missing_mask), 1)), data.space)
        return replace(problem, units=UnitData(zeros))
    correction = _correction_after_imputation(units, hypothesis.nuisance(), bias.squares)
    units = replace(units, data=imputed, correction=correction)
    if by_products:
        bias_correction = bias.heteroscedastic(form.rows, dense(units.gram(hypothesis.basis)))
        return replace(problem, units=units.corrected(bias_correction)).widened(scores.spread)
    share = scores.share
    return replace(problem, units=units).shrunk(share).widened(share * scores.spread)


def correct_imputation(problem: TermProblem, form: ZeroDiagonalForm | None = None) -> TermProblem:
    """Impute missing values from the model without the term, and correct the bias that this has.

    With the `form` of a robust test, the variances may differ between its clusters.
    """
    hypothesis, data = problem.hypothesis, problem.units.data
    if data.missing_mask is None or data.observed_df is None:
        return problem
    if not data.observed_df.any():
        raise InputError(
            f"No error degrees of freedom remain to test {hypothesis.term.name!r}: too many values "
            "are missing in every variable. Leave the highest interaction out of the formula."
        )
    problem, model = problem.after("imputation"), Submodel.of(data.space, hypothesis.nuisance())
    if form is not None:
        return _for_robust_test(problem, form, model)
    reimputation = _Reimputation(
        data.table, hypothesis.basis, Downdates(data.missing_mask, model, square=True)
    )
    imputed = replace(problem.units, data=reimputation.table())
    return replace(problem, units=imputed.corrected(reimputation.estimate_bias().homoscedastic()))
