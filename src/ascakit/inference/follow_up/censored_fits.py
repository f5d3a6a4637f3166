"""Each variable's own censored-normal fit: likelihood-ratio tests of terms and contrasts.

With m detected values that leave d residual df, the error variance s² is m / d times its
maximum-likelihood estimate. A hypothesis of q df has ``F = 2 (l - l0) / q``, with both
log-likelihoods maximised at the variance s², and with d error df or more (see `censored_df`). For
complete data that is the usual F-test. Unlike a Wald test, it finds a variable that is wholly
absent from one group.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ascakit._linalg import complement, orthonormal
from ascakit._structured import dense
from ascakit._tolerances import RANK_TOLERANCE
from ascakit._types import Floats, Ints
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.censored.model import CensoredModel
from ascakit.factorize.censored.tobit import FLAT_PRIOR, tobit
from ascakit.factorize.model import ASCAModel
from ascakit.inference.follow_up.censored_df import error_df
from ascakit.inference.follow_up.contrasts import Estimates, factors_of
from ascakit.inference.follow_up.differences import Differences
from ascakit.inference.follow_up.least_squares_fits import LeastSquaresFits
from ascakit.inference.follow_up.moderation import Moderation
from ascakit.inference.resampling.linear_hypothesis import leading_term, replicating_terms
from ascakit.preprocess.data_units import DataUnits

# A smaller likelihood ratio has too few digits to give a standard error.
_LEAST_RATIO = 1e-3


def _null_span(row: Floats) -> Floats:
    return dense(complement(orthonormal(row[:, None])))


def without_contrast(model: CensoredModel, terms: list[str], contrast: Floats) -> ASCAModel:
    """Fill the non-detects from a fit in which the rows of a contrast of some terms are zero.

    That fit lacks the subjects or other units that replicate them, whose effects would hold them.
    """
    units = [name for name in replicating_terms(model.design, contrast) if name != RESIDUALS]
    return model.without_effect([*terms, *units], contrast=contrast)


@dataclass(frozen=True, eq=False)
class _TestedEstimates(Estimates):
    """Estimates whose intervals exclude zero exactly if their tests are significant.

    The standard error that gives a test's p-value holds near zero. Away from it the non-detects
    hide more, so an interval takes the `wald_error` if that is larger. Only an end that would then
    cross zero keeps the test's.
    """

    wald_error: Floats

    def __getitem__(self, index: Any) -> "_TestedEstimates":
        return _TestedEstimates(*(x[index] for x in vars(self).values()))

    def times(self, factors: Floats | float) -> "_TestedEstimates":
        return _TestedEstimates(
            **vars(super().times(factors)), wald_error=self.wald_error * factors
        )

    def columns(self, name: str, critical: Floats) -> dict[str, Floats]:
        columns = super().columns(name, critical)
        margin = critical * np.maximum(self.standard_error, self.wald_error)
        low, high = self.value - margin, self.value + margin
        low = np.where((low <= 0) & (columns["low"] > 0), columns["low"], low)
        high = np.where((high >= 0) & (columns["high"] < 0), columns["high"], high)
        return columns | {"low": low, "high": high}


class CensoredFits:
    """Likelihood-ratio tests against the residuals, and least squares for larger units."""

    def __init__(
        self,
        model: CensoredModel,
        columns: Ints | None = None,
        moderation: Moderation | None = None,
    ) -> None:
        chosen = slice(None) if columns is None else columns
        self._model, self._columns, self._moderation = model, columns, moderation
        self._completed = LeastSquaresFits(model, columns, moderation)
        self._data, self._basis = (
            model.censored.columns(chosen),
            dense(model.design.space.row_basis),
        )
        self._scale = DataUnits(model.preprocessing, model.variables).scale[chosen]
        self._scale = np.where(self._scale > 0, self._scale, 1)
        self._n_detected = (~np.isnan(self._data.values)).sum(axis=0)
        fit = tobit(self._data, self._basis, FLAT_PRIOR)
        self._own_df = df = fit.df
        self._own_variance = (fit.sd / self._scale) ** 2 * self._n_detected / np.maximum(df, 1)
        variance = self._own_variance * (df > 0)
        if moderation is not None:
            variance, df = moderation.moderated(variance, df)
        known = (df > 0) & (variance > 0) & (self._n_detected > 0)
        self._variance, self._df = (np.where(known, x, np.nan) for x in (variance, df))
        self._sd = np.where(known, np.sqrt(variance) * self._scale, fit.sd)
        self._full = self._likelihoods(np.eye(self._basis.shape[1]))

    def _likelihoods(self, span: Floats) -> Floats:
        """Return the greatest log-likelihoods in a span of the coordinates, at s and at 2 s."""
        fits = (tobit(self._data, self._basis @ span, FLAT_PRIOR, k * self._sd) for k in (1, 2))
        return np.array([fit.log_likelihood for fit in fits])

    def _ratio(self, null: Floats, alternative: Floats | None = None) -> tuple[Floats, Floats]:
        """Return twice the log of the likelihood ratio of two spans, and its error df."""
        larger = self._full
        if alternative is not None and alternative.shape[1] < len(alternative):
            larger = self._likelihoods(alternative)
        ratios = 2 * (larger - self._likelihoods(null)).clip(0) + 0 * self._variance
        q = (len(null) if alternative is None else alternative.shape[1]) - null.shape[1]
        at_twice = np.where(ratios[0] > _LEAST_RATIO, ratios[1], 0)
        return ratios[0], error_df(ratios[0], at_twice, q, self._df)

    def _filled_fits(self, null: ASCAModel) -> LeastSquaresFits:
        """Return least squares on a table that was filled under a null hypothesis."""
        moderation = self._moderation
        if moderation is not None:
            scale = DataUnits(null.preprocessing, null.variables).scale
            moderation = replace(moderation, scale=scale)
        return LeastSquaresFits(null, self._columns, moderation)

    @property
    def description(self) -> list[str]:
        """Sentences that say how the tests are made."""
        how = ["Terms that are tested against the residuals have likelihood-ratio F-tests."]
        if self._data.softness and self._moderation is None:
            how += ["With a soft limit, these tests find slightly too much. Use moderate=True."]
        return [*self._completed.description, *self._model.censoring_notes, *how]

    def f_tests(self) -> dict[str, dict[str, Floats]]:
        """Test each term. Where the test is a likelihood ratio, ``ms`` is F times s²."""
        design, tests = self._model.design, self._completed.f_tests()
        space = design.space
        for name in design.terms:
            if not (df := space.hypotheses[name].shape[1]):
                continue
            if str(design.error_terms[name]) != RESIDUALS:
                test = self._filled_fits(self._model.without_effect([name])).f_tests()[name]
                tests[name] |= {key: test[key] for key in ("f", "error_df")}
                continue
            others = dense(space.span(space.adjusted_for[name]))
            ratio, of_error = self._ratio(
                others, np.hstack([others, dense(space.hypotheses[name])])
            )
            f = ratio / df
            ms = f * self._variance
            tests[name] |= {"ss": ms * df, "ms": ms, "f": f, "error_df": of_error}
        ms = np.where(self._own_df > 0, self._own_variance, np.nan)
        tests[RESIDUALS] = {"ss": ms * self._own_df, "df": self._own_df, "ms": ms}
        return tests

    def error_term(self, name: str, column: int | None = None) -> str:
        """Name the denominator of a term's F."""
        return self._completed.error_term(name, column)

    def _with_residuals(self, variances: dict[str, Floats]) -> dict[str, Floats]:
        return variances | {RESIDUALS: np.where(self._own_df > 0, self._own_variance, np.nan)}

    def variance_components(self) -> dict[str, Floats]:
        """Return the moment estimates of the completed table, and s²."""
        return self._with_residuals(self._completed.variance_components())

    def term_variances(self) -> dict[str, Floats]:
        """Return the variance of each fixed effect, and what each variance component adds."""
        return self._with_residuals(self._completed.term_variances())

    def _wald_variances(self, row: Floats) -> Floats:
        """Return ``s² c' inv(X' W X) c``, where W holds each value's observed information."""
        chosen = slice(None) if self._columns is None else self._columns
        coordinates = self._model.estimates.coordinates[:, chosen]
        variances = self._data.variances(self._basis, coordinates, self._sd, row)
        return np.asarray(variances * self._variance)

    def estimate(
        self,
        levels: pd.Index,
        weights: Floats,
        differences: Differences | None = None,
        effect_of: str | None = None,
    ) -> Estimates:
        """Estimate each row of contrasts x levels, or their `differences`, for every variable.

        A contrast's standard error is the one at which t² is the F of its test: a likelihood ratio,
        or between subjects that of the table filled without it. A mean's is Wald's; between
        subjects, what the non-detects hide is added to the completed table's. It is NaN if nothing
        was detected in any of the samples that count.
        """
        design = self._model.design
        plain = self._completed.estimate(levels, weights, differences, effect_of)
        means = design._estimation.by_level(factors_of(levels), effect_of)[0]
        rows = dense(means.combined(weights).estimator)
        rows = rows if differences is None else differences.of(rows)
        errors, df = plain.standard_error.copy(), plain.df.copy()
        wald_errors = errors.copy()
        for i in np.flatnonzero(~np.isnan(plain.value).all(axis=1) & rows.any(axis=1)):
            row, variance = rows[i], self._wald_variances(rows[i])
            is_contrast = abs(row[0]) < RANK_TOLERANCE * np.abs(row).max()
            if between := replicating_terms(design, row) != [RESIDUALS]:
                hidden = np.nan_to_num(variance - self._variance * (row @ row)).clip(0)
                variance = errors[i] ** 2 + hidden
            else:
                df[i] = self._df
            wald_errors[i] = np.sqrt(variance)
            if is_contrast:
                if between:
                    term = leading_term(design, tuple(factors_of(levels)), row)
                    terms = [effect_of] if effect_of else [term.name] if term else []
                    null = self._filled_fits(without_contrast(self._model, terms, row[None]))
                    test = null.estimate(levels, weights, differences, effect_of)[i]
                    ratio, df[i] = test.t**2, test.df
                else:
                    ratio, df[i] = self._ratio(_null_span(row))
                squares = plain.value[i] ** 2 * (self._n_detected < len(design))
                by_ratio = squares / np.maximum(ratio, _LEAST_RATIO)
                usable = (ratio > _LEAST_RATIO) & (squares > 0)
                variance = np.where(usable, by_ratio, np.maximum(variance, by_ratio))
            weight = np.abs(self._basis @ row)
            unseen = np.isnan(self._data.values[weight > RANK_TOLERANCE * weight.max()]).all(axis=0)
            errors[i] = np.where(unseen, np.nan, np.sqrt(variance))
        return _TestedEstimates(plain.value, errors, df, wald_errors)
