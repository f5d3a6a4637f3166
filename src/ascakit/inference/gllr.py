"""The global likelihood-ratio test of LiMM-PCA, by parametric bootstrap."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from ascakit._checks import InputError, as_names, check_count, counted, listing
from ascakit._progress import ProgressOption
from ascakit._repetitions import repeated
from ascakit._result import Result, Section, by_term
from ascakit._types import Floats, Seed
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.mixed.effects import engine
from ascakit.factorize.mixed.fitted import MixedModel
from ascakit.inference.resampling.draws import batch_sizes, fixed_seed
from ascakit.inference.resampling.engine import NullDistribution, Resampling, p_value
from ascakit.inference.resampling.terms import FitUnderTest
from ascakit.inference.summaries import significant_terms

_BATCH_ENTRIES = 1 << 19
# A ratio under this is the solver's tolerance, and must tie with the draws that are exactly zero.
_NO_GAIN = 1e-6
_MOST_DISCARDED = 0.1
_ALWAYS_FEW_SCORES = 10


@dataclass(frozen=True, eq=False, repr=False)
class LikelihoodRatioTest(Result):
    """Global likelihood-ratio tests of a LiMM-PCA. :func:`ascakit.gllr_test` makes one.

    Attributes
    ----------
    table : DataFrame
        For each term: ``gllr``, ``p_value``, the ``likelihood`` that was compared, the
        ``n_resamples`` behind the p-value, and ``n_discarded`` draws that could not be fitted.
        ``p_value`` is the larger of ``published_p_value``, which assumes equal variances, and
        ``robust_p_value``, which is NaN where the design allows no robust test. ``decided_by``
        says which: ``"gllr"`` or ``"robust"``.
    by_score : DataFrame
        Terms x scores: twice the log-likelihood ratio. A row adds up to ``gllr``.
    null_distribution : dict
        For each term, its statistic in every draw.
    formula : str
        The formula of the model.
    seed : int
        Passing it as ``rng`` repeats the test.
    """

    table: pd.DataFrame
    by_score: pd.DataFrame
    null_distribution: dict[str, Floats]
    formula: str
    seed: int
    _reading: str

    @property
    def p_values(self) -> dict[str, float]:
        """The p-value of each tested term."""
        return {str(name): float(p) for name, p in self.table["p_value"].items()}

    def _sections(self) -> Iterator[Section]:
        yield f"Global likelihood-ratio tests: {self.formula}"
        yield self._reading
        yield (
            f"{counted(self.by_score.shape[1], 'score')}, simulated from the model without each "
            "term."
        )
        table = self.table
        yield table[["gllr", "p_value", "published_p_value", "robust_p_value"]]
        yield significant_terms(self.p_values)
        yield "The published test assumes equal variances, so no p_value is below the robust one."
        floors = {}
        for name, p in self.p_values.items():
            null = NullDistribution(np.nan, self.null_distribution[name], exact=False)
            floors[name] = f"p = {p:.3g}{floor}" if (floor := null.floor_remark(p)) else ""
        yield from by_term(floors)
        if discarded := int(table["n_discarded"].sum()):
            yield f"{counted(discarded, 'draw')} could not be fitted: see table."
        if unguarded := list(self.table.index[self.table["robust_p_value"].isna()]):
            yield f"There is no robust test of {listing(unguarded, 12)}: variances must be equal."
        yield f"Repeat with rng={self.seed}."


def _correlation_root(columns: Floats) -> Floats:
    """Return R such that ``z @ R`` is correlated as the columns are, for independent z."""
    lengths = np.linalg.norm(columns, axis=0)
    return np.asarray(np.linalg.qr(columns / np.where(lengths > 0, lengths, 1), mode="r"))


def _square_roots(covariances: Floats) -> Floats:
    """Return the symmetric roots of q x q x scores covariances, as scores x q x q."""
    values, vectors = np.linalg.eigh(np.moveaxis(covariances, -1, 0))
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0))[:, None] @ vectors.swapaxes(1, 2))


class _Comparison:
    """The models with and without a term, and the scores' distribution without it."""

    def __init__(self, model: MixedModel, term: str) -> None:
        layout, values = model.layout, model.parts.values
        self.reml, self.place = term in layout.random, list(model.design.terms).index(term)
        self._full, self._null = engine(layout), engine(layout, without=term)
        self.observed = self.ratios(values)
        if np.isnan(self.observed).any():
            raise InputError(
                f"A score has no fit with or without {term!r}. Lower n_components, or use "
                "permutation_test(model)."
            )
        # Maximum likelihood understates variances, so the simulated ones are REML's.
        fit = self._null.fit(values)
        X = np.delete(layout.matrix, layout.positions([term]), axis=1)
        residuals = values - X @ fit.coefficients
        self._random_terms = []
        others = (columns for name, columns in layout.random.items() if name != term)
        for index, other in enumerate(others):
            effect = self._null.random_effect(index, fit.blups[index])
            residuals -= effect
            roots = _square_roots(fit.covariances[index])
            self._random_terms.append((other, roots, _correlation_root(effect)))
        self._error_root = _correlation_root(residuals) * np.sqrt(fit.residual_variance)
        self.shape = values.shape

    def ratios(self, values: Floats) -> Floats:
        """Return twice the log-likelihood ratio of each column; NaN where a fit failed."""
        full, null = (m.fit(values, reml=self.reml) for m in (self._full, self._null))
        gain = 2 * (full.log_likelihood - null.log_likelihood)
        return np.where(gain < _NO_GAIN, 0.0, gain)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Return the global statistic of new data sets. It ignores the remaining fixed effects."""
        n = self.shape[0]
        values = rng.standard_normal((n, count, len(self._error_root))) @ self._error_root
        for term, roots, mixing in self._random_terms:
            size = (term.codes.max() + 1, len(term.names), count, len(mixing))
            effects = np.einsum("kpq,lqck->lpck", roots, rng.standard_normal(size) @ mixing)
            values += np.einsum("np,npck->nck", term.columns, effects[term.codes])
        return np.asarray(self.ratios(values.reshape(n, -1)).reshape(count, -1).sum(axis=1))


def _draw_batch(seed: int, batch: tuple[_Comparison, int, int]) -> Floats:
    """Give each batch its own generator, so that batches can run in any order or place."""
    comparison, number, size = batch
    return comparison.draw(size, np.random.default_rng([seed, comparison.place, number]))


def _null_distributions(
    comparisons: Sequence[_Comparison],
    count: int,
    seed: int,
    progress: ProgressOption,
    executor: Executor | None,
) -> list[Floats]:
    most = max(_BATCH_ENTRIES // int(np.prod(comparisons[0].shape)), 1)
    batches = [(c, *batch) for c in comparisons for batch in enumerate(batch_sizes(count, most))]
    draws = repeated(partial(_draw_batch, seed), batches, "Batches of draws", progress, executor)
    return [_fitted_draws(null) for null in np.concatenate(list(draws)).reshape(-1, count)]


def _fitted_draws(null: Floats) -> Floats:
    if np.isnan(null).mean() > _MOST_DISCARDED:
        raise InputError(
            f"{np.isnan(null).sum():,} of {len(null):,} simulated data sets could not be fitted. "
            "Simplify the random terms, or use permutation_test(model)."
        )
    return null[~np.isnan(null)]


def _robust_p_values(
    model: MixedModel, terms: Sequence[str], resampling: Resampling
) -> dict[str, float]:
    """Test the terms that have a robust test, on all variables: the PCA favours noisy samples."""
    try:
        fit = FitUnderTest.of(model)
    except ValueError:  # slopes that least squares cannot fit
        return {}
    # The robust test of a random term would miss its slopes.
    wanted = [
        name for name in model.design.terms if name in terms and name not in model.layout.slopes
    ]
    return {name: test.p_value for name, test in fit.run_robust(wanted, resampling).items()}


def _with_floor(table: pd.DataFrame, robust: dict[str, float]) -> pd.DataFrame:
    published, floor = table["p_value"], pd.Series(robust, table.index, dtype=float)
    return table.assign(
        p_value=np.fmax(published, floor),
        decided_by=np.where(floor > published, "robust", "gllr"),
        published_p_value=published,
        robust_p_value=floor,
    )


def _check_scores(model: MixedModel) -> None:
    if not isinstance(model, MixedModel) or model.axes is None:
        raise TypeError(
            f"gllr_test takes a model from limm_pca, not a {type(model).__name__}. Other models "
            "have permutation_test."
        )
    levels = [int(term.codes.max()) + 1 for term in model.layout.random.values()]
    most = max(max(levels, default=len(model.samples)) // 2, _ALWAYS_FEW_SCORES)
    if model.axes.shape[1] > most:
        raise InputError(
            f"{model.axes.shape[1]} scores are too many for this test: PCA sorts the later ones "
            "into those that vary between and within random levels, which no mixed model "
            f"describes. Refit with n_components={most} or fewer, or use permutation_test(model)."
        )


def gllr_test(
    model: MixedModel,
    *,
    terms: str | Sequence[str] | None = None,
    n_resamples: int = 999,
    rng: Seed = None,
    executor: Executor | None = None,
    progress: ProgressOption = "auto",
) -> LikelihoodRatioTest:
    """Test fixed and random terms of a LiMM-PCA by their global log-likelihood ratio.

    The statistic is twice the log-likelihood that a term adds to all others, summed over the
    scores: by maximum likelihood for a fixed term, and by REML for a random one. Its null
    distribution comes from scores that are simulated from the model without the term.

    Parameters
    ----------
    model : LiMMPCA
    terms : str or sequence of str, optional
        The default is every term. A random term is tested with its slopes.
    n_resamples : int, default 999
        The number of simulated data sets for each term.
    rng : int or numpy.random.Generator, optional
        The seed. A term's p-value does not depend on `terms`.
    executor : concurrent.futures.Executor, optional
        Runs the batches of draws in parallel, with the same result for any number of workers.
    progress : bool or "auto", default "auto"
        Whether to show a progress bar.

    Returns
    -------
    LikelihoodRatioTest

    See Also
    --------
    limm_pca : fits the model.
    permutation_test : tests all variables, for any model.

    Notes
    -----
    Scores are uncorrelated in total, but their errors need not be. So the simulated errors, and
    the effects of each random term, are correlated between scores as the fitted ones are.

    The published test assumes equal variances in all groups, and otherwise finds effects that are
    not there. So ``p_value`` is never below that of the robust test of :func:`permutation_test`,
    with as many draws. Where the design allows no robust test, the result says so.

    References
    ----------
    Martin and Govaerts (2020). LiMM-PCA: combining ASCA+ and linear mixed models to analyse
    high-dimensional designed data. Journal of Chemometrics 34, e3232.

    Examples
    --------
    >>> import ascakit as ak
    >>> oats = ak.datasets.load_oats()
    >>> model = ak.limm_pca(oats.responses, "variety + nitrogen + (1|block)", oats.design)
    >>> ak.gllr_test(model, n_resamples=199, rng=0).p_values["nitrogen"]
    0.005
    """
    _check_scores(model)
    count, seed, design = check_count("n_resamples", n_resamples), fixed_seed(rng), model.design
    all_terms = list(design.terms)
    asked = [name for text in as_names(terms) for name in design.resolve(text)]
    if terms is not None and (not asked or RESIDUALS in asked):
        raise InputError(f"terms= must name some of {listing(all_terms, 12)}.")
    comparisons = {name: _Comparison(model, name) for name in asked or all_terms}
    drawn = _null_distributions(list(comparisons.values()), count, seed, progress, executor)
    nulls, rows = dict(zip(comparisons, drawn, strict=True)), []
    for comparison, null in zip(comparisons.values(), drawn, strict=True):
        gllr, kind = comparison.observed.sum(), "REML" if comparison.reml else "ML"
        rows.append((gllr, float(p_value(gllr, null)), kind, len(null), count - len(null)))
    columns = ["gllr", "p_value", "likelihood", "n_resamples", "n_discarded"]
    observed = [comparison.observed for comparison in comparisons.values()]
    by_score = pd.DataFrame(observed, list(nulls), model.log_likelihood.index)
    robust = _robust_p_values(model, list(nulls), Resampling(count, seed, progress))
    table = _with_floor(pd.DataFrame(rows, list(nulls), columns), robust)
    return LikelihoodRatioTest(
        table, by_score, nulls, model.layout.formula, seed, _reading=design.reading
    )
