"""MANOVA, and its regularised form for more variables than samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import pandas as pd

from ascakit._checks import InputError, check_choice
from ascakit._progress import ProgressOption
from ascakit._result import Result, Section
from ascakit._types import Floats, Seed
from ascakit.factorize import ASCAModel
from ascakit.factorize.components import Components, component_fields
from ascakit.factorize.effect_model import EffectModel, check_model, refuse_weights
from ascakit.inference.resampling.engine import Resampling
from ascakit.inference.resampling.terms import FitUnderTest, Outcome
from ascakit.inference.summaries import outcome_notes, significant_terms
from ascakit.methods.manova_statistics import (
    TermFit,
    criteria,
    f_approximations,
    fit_terms,
    resample_terms,
    robust_floors,
)

CRITERIA = ("wilks", "pillai", "hotelling_lawley", "roy")
TARGETS = ("diagonal", "scalar")
_METHODS = ("auto", "f", "marginalized", "rotation")


@dataclass(frozen=True, eq=False, repr=False)
class Manova(Result):
    """Each term of a model against the covariance of its error. :func:`manova` makes one.

    Attributes
    ----------
    statistic : str
        The one behind the p-values.
    target : str or None
        What the error was shrunk towards; None for classical MANOVA.
    seed : int or None
        Passing it as ``rng`` repeats the draws.
    """

    statistic: str
    target: str | None
    seed: int | None
    _model: ASCAModel
    _fits: dict[str, TermFit]
    _refused: dict[str, str]
    _outcomes: dict[str, Outcome]
    _floors: dict[str, Outcome]
    _notes: list[str]

    def _approximations(self, name: str) -> dict[str, dict[str, float]]:
        fit = self._fits[name]
        hypothesis = fit.scheme.hypothesis
        return f_approximations(fit.variates, hypothesis.df, hypothesis.space.residual_df)

    def _decisive(self, name: str) -> Outcome | None:
        """Return the resampling test with the larger p-value, if there is any."""
        tests = [outcomes[name] for outcomes in (self._outcomes, self._floors) if name in outcomes]
        return max(tests, key=lambda test: test.p_value, default=None)

    def _row(self, name: str) -> dict[str, Any]:
        hypothesis, variates = self._fits[name].scheme.hypothesis, self._fits[name].variates
        decisive = self._decisive(name)
        p = decisive.p_value if decisive else self._approximations(name)[self.statistic]["p_value"]
        return {
            "df": hypothesis.df,
            "error_df": hypothesis.space.residual_df,
            "error_term": hypothesis.units.name,
            **({"shrinkage": variates.shrinkage} if self.target else {}),
            **{key: float(value) for key, value in criteria(variates.eigenvalues).items()},
            "p_value": p,
            "method": decisive.method if decisive else "f",
        }

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each term, with its error, the four statistics, ``p_value`` and ``method``.

        A term that could not be tested has an empty row, and the printed result says why.
        """
        rows = pd.DataFrame([self._row(name) for name in self._fits], index=list(self._fits))
        return rows.reindex(
            [n for n in self._model.design.terms if n in self._fits | self._refused]
        )

    @property
    def approximations(self) -> pd.DataFrame:
        """For each term and statistic: its value, ``f``, ``num_df``, ``den_df`` and ``p_value``.

        Roy's F is an upper bound, so its p-value is a lower bound and no test.
        """
        if self.target:
            raise InputError("No F approximation holds under shrinkage. Use the table's p-values.")
        rows = {(n, key): row for n in self._fits for key, row in self._approximations(n).items()}
        return pd.DataFrame(list(rows.values()), index=pd.MultiIndex.from_tuples(list(rows)))

    @property
    def eigenvalues(self) -> dict[str, Floats]:
        """For each term, the ratios of effect to error along its canonical variates."""
        return {name: fit.variates.eigenvalues for name, fit in self._fits.items()}

    def canonical(self, term: str) -> Components:
        """Return a term's canonical variates.

        The scores are the effect plus its error, with unit error variance in classical MANOVA. The
        loadings are the weights that give them from the preprocessed variables. With many
        variables, scores separate the levels even in pure noise: judge by the p-value.
        """
        model, wanted = self._model, self._model.design.term(term)
        if wanted.name not in self._fits:
            why = self._refused.get(wanted.name, "it was not asked for, or no error df remain")
            raise InputError(f"{wanted.name!r} has no canonical variates: {why}.")
        fit = self._fits[wanted.name]
        hypothesis, values = fit.scheme.hypothesis, fit.variates.eigenvalues
        scores = fit.units.data.table.reduced(hypothesis.basis) @ fit.variates.weights
        scores, shares = scores[hypothesis.units.of_sample], values / values.sum()
        return Components(
            method="Canonical variates",
            term=wanted.name,
            **component_fields(model, scores, fit.variates.weights, shares),
            explained_of=f"the separation by {wanted.name}",
            labels=model.design.labels([*wanted.factors, *wanted.covariates]),
        )

    def _sections(self) -> Iterator[Section]:
        yield f"{'Regularised ' if self.target else ''}MANOVA: {self._model.design.formula}"
        yield from self._model.description + self._notes
        others = [name for name in CRITERIA if name != self.statistic]
        yield self.table.drop(columns=others)
        yield significant_terms({name: self._row(name)["p_value"] for name in self._fits})
        yield from outcome_notes({n: test for n in self._fits if (test := self._decisive(n))})
        if self._floors:
            yield (
                "The errors may be correlated or have unequal variances for "
                f"{', '.join(self._floors)}, so no p-value there is below the robust test's."
            )
        yield from (f"{name} was not tested: {why}." for name, why in self._refused.items())
        if self.seed is not None:
            yield f"Repeat with rng={self.seed}."


def _read_shrinkage(shrinkage: Any) -> float | None:
    if isinstance(shrinkage, str) and shrinkage == "auto":
        return None
    number = isinstance(shrinkage, Real) and not isinstance(shrinkage, bool)
    if not (number and 0 <= float(shrinkage) <= 1):
        raise InputError(f"shrinkage={shrinkage!r} must be 'auto', or a number from 0 to 1.")
    return float(shrinkage)


def _read_method(method: str, statistic: str, weight: float | None, blocks: Any) -> str:
    check_choice("method", method, _METHODS)
    check_choice("statistic", statistic, CRITERIA)
    classical = weight == 0 and blocks is None
    if method == "f" and not (classical and statistic != "roy"):
        raise InputError(
            "No F approximation holds under shrinkage, with blocks= or for Roy's root. Use "
            "method='auto'."
        )
    if method != "auto":
        return method
    return "marginalized" if not classical else "rotation" if statistic == "roy" else "f"


def manova(
    model: EffectModel,
    shrinkage: float | str = 0,
    *,
    target: str = "diagonal",
    statistic: str = "wilks",
    method: str = "auto",
    n_permutations: int = 9999,
    terms: str | Sequence[str] | None = None,
    blocks: Any = None,
    rng: Seed = None,
    progress: ProgressOption = "auto",
) -> Manova:
    """Test each term against the covariance matrix of its error (MANOVA, rMANOVA).

    Unlike ASCA, this finds an effect that lies in a direction of small error variance. A term whose
    error is a random term is tested on the means of that term's levels.

    Parameters
    ----------
    model : EffectModel
        A fit to complete data. A mixed model is tested by least squares.
    shrinkage : float or "auto"
        The weight of `target` in the error matrix. Zero is classical MANOVA, which needs no more
        variables than error df. ``"auto"`` is rMANOVA, with Ledoit and Wolf's weight.
    target : {"diagonal", "scalar"}
        Uncorrelated variables with their own variances, or with their mean variance.
    statistic : {"wilks", "pillai", "hotelling_lawley", "roy"}
        The one that gives the p-values.
    method : {"auto", "f", "marginalized", "rotation"}
        ``"f"`` is the F approximation, and the others resample as in :func:`permutation_test`.
        ``"auto"`` is ``"marginalized"`` with shrinkage or blocks, else ``"rotation"`` for Roy's
        root, else ``"f"``.
    n_permutations, terms, blocks, rng, progress
        As in :func:`permutation_test`.

    Returns
    -------
    Manova

    See Also
    --------
    permutation_test : Tests that add up the variables' sums of squares.
    permanova : Tests on any distance.

    Notes
    -----
    Under shrinkage the test has its own form of the statistic, which costs nothing in the number
    of variables. They are standardised once, by their SD adjusted for the other terms, and every
    draw estimates the weight again as in Chen et al. Where the errors may have unequal variances or
    be correlated, no p-value is below the robust test's.

    References
    ----------
    Engel et al. (2015), Anal. Chim. Acta 899:1. Ledoit & Wolf (2004), J. Multivar. Anal. 88:365.
    Chen, Wiesel, Eldar & Hero (2010), IEEE Trans. Signal Process. 58:5016.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design)
    >>> result = ak.manova(model, "auto", n_permutations=999, rng=0)
    >>> float(result.table.loc["diet", "p_value"])
    0.001
    >>> ax = ak.viz.scores(result.canonical("diet"))
    """
    check_model("manova", model)
    refuse_weights("manova", model, "Use permutation_test(model).")
    check_choice("target", target, TARGETS)
    model.responses.refuse_missing(
        "MANOVA needs complete data: drop them, or use permutation_test."
    )
    weight, resampling = _read_shrinkage(shrinkage), Resampling.of(n_permutations, rng, progress)
    method, fit = _read_method(method, statistic, weight, blocks), FitUnderTest.of(model)
    fit = replace(fit, data=fit.data.table.columns(slice(None)))  # variates need every variable

    schemes = fit.plan("rotation" if method == "f" else method, terms, blocks)
    fits, refused = fit_terms(fit, schemes, weight, target)
    if refused and (terms is not None or not fits):
        raise InputError("MANOVA cannot test {!r}: {}.".format(*next(iter(refused.items()))))
    outcomes, floors = {}, {}
    if method != "f":
        outcomes = resample_terms(fits, statistic, weight, target, resampling)
    if weight != 0:
        floors = robust_floors(fit, fits, blocks, target, resampling)
    shrunk_to, seed = None if weight == 0 else target, resampling.seed if outcomes else None
    tested, notes = model.least_squares.tested, model.test_notes
    return Manova(statistic, shrunk_to, seed, tested, fits, refused, outcomes, floors, notes)
