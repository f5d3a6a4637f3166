"""Each variable's own mixed model: Type III F-tests and contrasts, with Satterthwaite's df."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ascakit._checks import counted, listing
from ascakit._groups import spans
from ascakit._structured import dense
from ascakit._types import Floats, Ints
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.mixed.effects import MixedEffects, engine
from ascakit.factorize.mixed.fitted import MixedModel
from ascakit.factorize.mixed.model import Sampling
from ascakit.inference.follow_up.contrasts import Estimates, factors_of, nan_unless_estimable, ratio
from ascakit.inference.follow_up.differences import Differences
from ascakit.inference.follow_up.moderation import Moderation

_BATCH_ENTRIES = 1 << 19


class MixedFits:
    """The tests of lmerTest (Kuznetsova, Brockhoff & Christensen 2017), for many variables.

    The variables of a LiMM-PCA are fitted one by one too, and not through its scores.
    """

    def __init__(
        self, model: MixedModel, columns: Ints | None = None, moderation: Moderation | None = None
    ) -> None:
        self._moderation = moderation
        self._layout, self._reml = model.layout, model.parts.reml
        self._engine = engine(model.layout)
        if model.axes is None and columns is None:
            self._values, self._fit = model.parts.values, model.parts.fit
        else:
            values = model.preprocessing.apply(model.responses)
            self._values = values if columns is None else values[:, columns]
            self._fit = self._engine.fit(self._values, reml=self._reml)

    def _samplings(self) -> Iterator[Sampling]:
        step = max(_BATCH_ENTRIES // self._layout.matrix.shape[1] ** 2, 1)
        for chunk in spans(self._values.shape[1], step):
            yield self._engine.sampling(
                self._values[:, chunk], self._fit, reml=self._reml, first=chunk.start
            )

    def _moderated(self, mean_squares: Floats, df: Floats) -> tuple[Floats, Floats]:
        """Return the factor by which moderation changes a test's error variance, and its new df."""
        assert self._moderation is not None
        moderated, df = self._moderation.moderated(mean_squares, df)
        return ratio(moderated, mean_squares), df

    def _f_test(self, fit: Sampling, hypothesis: Floats) -> tuple[Floats, ...]:
        """Return F and its error df, and for moderation its error mean square."""
        test = fit.f_test(hypothesis)
        return (*test, fit.mean_squares(hypothesis[None])[:, 0]) if self._moderation else test

    @property
    def description(self) -> list[str]:
        """Sentences that say how the tests are made."""
        lines = ["Type III F-tests in each variable's own mixed model, with Satterthwaite's df."]
        if lacking := int((~self._fit.fitted).sum()):
            lines.append(f"NaN marks {counted(lacking, 'variable')} with no variation or no fit.")
        layout = self._layout
        if unknown := [name for name in layout.fixed if layout.hypothesis(name) is None]:
            lines.append(
                f"An empty cell leaves {listing(unknown)} no Type III hypothesis, and no test."
            )
        return lines

    def f_tests(self) -> dict[str, dict[str, Floats]]:
        """Test each fixed term. Its mean square is F times the residual variance."""
        layout, width = self._layout, self._values.shape[1]
        testable = {name: L for name in layout.fixed if (L := layout.hypothesis(name)) is not None}
        chunks = [
            {
                name: self._f_test(fit, L)
                for name, L in testable.items()
                if name not in layout.absent
            }
            for fit in self._samplings()
        ]
        tests = {}
        for name, columns in layout.fixed.items():
            f, error_df, *error = (
                np.hstack([chunk[name] for chunk in chunks])
                if name in chunks[0]
                else np.full((2, width), np.nan)
            )
            df, ms = np.full(width, float(columns.shape[1])), f * self._fit.residual_variance
            if error:
                factor, error_df = self._moderated(error[0], error_df)
                f = f / factor
            tests[name] = {"ss": ms * df, "df": df, "ms": ms, "f": f, "error_df": error_df}
        return tests

    def error_term(self, name: str, column: int | None = None) -> str:
        """Say that no single mean square is the denominator."""
        return "Satterthwaite"

    def variance_components(self) -> dict[str, Floats]:
        """Return the REML or maximum-likelihood estimates."""
        names = [name for term in self._layout.random.values() for name in term.names]
        rows = np.vstack([*self._fit.variances, self._fit.residual_variance])
        return dict(zip([*names, RESIDUALS], rows, strict=True))

    def term_variances(self) -> dict[str, Floats]:
        """Return the variance of each fixed effect, and what each variance component adds."""
        layout, estimation = self._layout, self._layout._estimation
        parts = MixedEffects(layout, self._values, self._fit, self._reml, False)
        coordinates = estimation.space.row_basis.T @ layout.matrix @ parts.coefficients
        return parts.term_variances() | {
            n: estimation.variance(n, coordinates) for n in layout.fixed
        }

    def estimate(
        self,
        levels: pd.Index,
        weights: Floats,
        differences: Differences | None = None,
        effect_of: str | None = None,
    ) -> Estimates:
        """Estimate each row of contrasts x levels, or their `differences`, for every variable."""
        functions = self._layout.mean_map(factors_of(levels), effect_of)[0].combined(weights)
        rows = dense(
            functions.estimator if differences is None else differences.of(functions.estimator)
        )
        chunks = (
            (*fit.estimate(rows), fit.mean_squares(rows[:, None]))
            if self._moderation
            else fit.estimate(rows)
            for fit in self._samplings()
        )
        estimates = np.concatenate([*chunks], axis=1)
        estimates = estimates + nan_unless_estimable(functions.null_part, differences)
        value, variance, df, *errors = estimates.swapaxes(1, 2)
        for row, mean_squares in enumerate(errors[0] if errors else ()):
            factor, df[row] = self._moderated(mean_squares, df[row])
            variance[row] *= factor
        return Estimates(value, np.sqrt(variance), df)
