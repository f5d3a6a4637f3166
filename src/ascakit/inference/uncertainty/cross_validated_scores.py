"""Cross-validated scores: each unit on loadings that were fitted without it."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from ascakit._checks import InputError, as_names, check_choice, check_share, counted, listing
from ascakit._progress import ProgressOption
from ascakit._result import Section
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.components import Components, Projected
from ascakit.factorize.decomposition import InMemory
from ascakit.factorize.effect_model import EffectModel
from ascakit.factorize.effects import Effect, error_terms_of
from ascakit.factorize.weighted import weighted_split
from ascakit.inference.uncertainty.effect_estimator import EffectEstimator
from ascakit.inference.uncertainty.ellipses import KINDS, Ellipse, LevelCovariances
from ascakit.inference.uncertainty.refitting import fixed_terms
from ascakit.inference.uncertainty.rotated_folds import RotatedFolds
from ascakit.inference.uncertainty.shared_training import shared_deviations

_DEFAULT_COMPONENTS = 2


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CrossValidatedScores(Projected):
    """Scores on loadings fitted without the sample. :func:`cross_validated_scores` makes one.

    It has the attributes of :class:`~ascakit.factorize.Components`, and these. ``scores`` holds
    the levels' cross-validated scores; the loadings and percents are those of the whole model.

    Attributes
    ----------
    augmented_scores : DataFrame
        Each sample's cross-validated score: that of its level plus its error term.
    augmented_with : str
        That error term.
    units : Series or None
        Where the error term is a random term, each sample's level of it.
    folds : Series
        The fold in which each sample was left out.
    scheme : str
        What was left out.
    """

    folds: pd.Series
    scheme: str
    _covariances: LevelCovariances | None = field(repr=False)

    def ellipses(
        self,
        kind: str = "confidence",
        confidence: float = 0.95,
        components: Sequence[str] | None = None,
    ) -> dict[tuple[object, ...], Ellipse]:
        """Return a region around each level's score.

        Parameters
        ----------
        kind : {"confidence", "data"}
            Whether it should hold the level's true score, or a new unit of that level.
        confidence : float
            The probability that it does, for each level apart.
        components : sequence of str, optional
            Some of the components, such as ``["PC1"]``, for the region's projection on them,
            which holds more than its stated share.

        Returns
        -------
        dict
            From each level, as a tuple of its factors' labels, to its ``center`` and ``shape``.

        Notes
        -----
        The regions are those of Liland et al. (2018), with the error term's own degrees of
        freedom and the exact variance of a centred effect. The levels share one error covariance,
        which is scaled up for those of larger variance. Folds train on each other, which up to
        doubles the variance of a level's mean; that covariance is added. Overlap of two regions is
        no test of their difference.

        References
        ----------
        Liland, Smilde, Marini and Næs (2018). Confidence ellipsoids for ASCA models based on
        multivariate regression theory. Journal of Chemometrics 32, e2990.
        """
        check_choice("kind", kind, KINDS)
        if self._covariances is None:
            raise InputError(
                f"{self.term!r} has a covariate, so it has no levels to draw ellipses around. "
                "bootstrap(model, term) gives intervals for its scores."
            )
        scores, labels = self.scores, self.labels
        names = scores.columns if components is None else pd.Index(as_names(components))
        if not names.isin(scores.columns).all():
            raise InputError(f"components={components!r} must be among {listing(scores.columns)}.")
        chosen, centers = scores.columns.get_indexer(names), scores[names].to_numpy()
        shapes = self._covariances.shapes(kind, check_share("confidence", confidence))
        return {
            tuple(labels.iloc[row]): Ellipse(int(row), centers[row], shape[np.ix_(chosen, chosen)])
            for row, shape in zip(self._covariances.rows, shapes, strict=True)
            if not np.isnan(centers[row]).any()
        }

    def _sections(self) -> Iterator[Section]:
        yield from Components._sections(self)
        yield f"Left out {self.scheme}. Augmented scores add {self.augmented_with}."


def cross_validated_scores(
    model: EffectModel,
    term: str,
    n_components: int | None = None,
    *,
    folds: int | str = "auto",
    executor: Executor | None = None,
    progress: ProgressOption = "auto",
) -> CrossValidatedScores:
    """Project each unit on loadings that were fitted without it.

    With many variables, ordinary scores separate the levels even in pure noise. These do not.

    Parameters
    ----------
    model : EffectModel
    term : str
        A fixed term, or a sum of them.
    n_components : int, optional
        The default is two, or one if the effect has no more.
    folds : int, "auto" or "loo", default "auto"
        The units are samples, or whole subjects or blocks where the model has them. ``"auto"``
        leaves out one unit of each cell at a time, in at most 20 folds, and ``"loo"`` a single
        unit. Units are dealt to the folds in the order of the rows.
    executor : concurrent.futures.Executor, optional
        Runs the folds in parallel, with the same result for any number of workers.
    progress : bool or "auto", default "auto"
        Whether to show a progress bar.

    Returns
    -------
    CrossValidatedScores
        ``viz.scores`` draws it, with ellipses if asked.

    See Also
    --------
    bootstrap, jackknife : Intervals for the loadings and the levels' scores.
    permutation_test : Whether the term has any effect.

    Notes
    -----
    Each fold repeats the preprocessing and the fit. It chooses its own leading components, which
    are then matched to the model's by Procrustes rotation within their span. Rotating all
    components would bring back the directions that the left-out units helped to choose.

    The intercept and other terms are taken off by the model without `term`. That fit is
    uncorrelated with the loadings, whereas the full model's intercept is not, and would push
    left-out units towards the wrong level. Where values are missing, the observed ones of that
    variable and cell are weighted up to stand for them.

    References
    ----------
    Westerhuis et al. (2008). Assessment of PLSDA cross validation. Metabolomics 4, 81-89.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> validated = ak.cross_validated_scores(model, "diet")
    >>> validated.scheme
    'samples within genotype x diet, in 4 folds'
    >>> ax = ak.viz.scores(validated, ellipses="confidence")
    """
    terms, design = fixed_terms("cross_validated_scores", model, term), model.design
    if not all(design.error_terms[name] for name in terms):
        raise InputError(
            f"{term!r} has no error term, so nothing replicates it and nothing can be left out. "
            "Remove the highest interaction from the formula."
        )
    components = model.sca(term, n_components)
    estimator = EffectEstimator.by_least_squares(model, terms)
    if n_components is None and components.n_components > _DEFAULT_COMPONENTS:
        components = model.sca(term, _DEFAULT_COMPONENTS)
    fold, errors = estimator.units.folds(folds), error_terms_of(design, terms)
    fitting = RotatedFolds(model, components.term, components.loadings.to_numpy(), estimator)
    cross_fitted = fitting.leaving_out(fold, progress, executor)

    left_out = estimator.covariance.power(0.5, cross_fitted.whitened) / estimator.roots
    split, weights = InMemory.of(left_out, design.space), model.sample_weights
    if weights is not None:
        split = weighted_split(split, weights[:, None])
    centers, scatter = (Effect.of(design, split, names).matrix() for names in (terms, errors))
    fitted = components.scores
    centers[fitted.isna().to_numpy()] = np.nan  # not estimable
    has_levels = not any(design.terms[name].covariates for name in terms)
    shared = partial(shared_deviations, fitting, cross_fitted)
    return CrossValidatedScores(
        method=f"Cross-validated {components.method}",
        term=components.term,
        scores=pd.DataFrame(centers, fitted.index, fitted.columns),
        loadings=components.loadings,
        explained_variance_ratio=components.explained_variance_ratio,
        explained_of=components.explained_of,
        labels=components.labels,
        origin=components.origin,
        augmented_scores=pd.DataFrame(centers + scatter, fitted.index, fitted.columns),
        augmented_with=" + ".join(errors),
        units=None if RESIDUALS in errors else design.unit_labels(errors).set_axis(fitted.index),
        folds=pd.Series(fold, fitted.index, name="fold"),
        scheme=f"{estimator.units}, in {counted(cross_fitted.n_folds, 'fold')}",
        _covariances=(
            LevelCovariances.of(design, split, terms, shared, weights) if has_levels else None
        ),
    )
