"""ANOVA-PLS: the regression of an effect on that effect plus noise."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import check_count
from ascakit._groups import first_rows
from ascakit._linalg import squared_norm
from ascakit._result import Section
from ascakit._types import Floats
from ascakit.factorize import ASCAModel
from ascakit.factorize.components import Components, component_names
from ascakit.factorize.effects import Effect, variables_of
from ascakit.factorize.relatives.partial_least_squares import LDA, PLS
from ascakit.factorize.relatives.prediction import (
    Training,
    cells_like,
    effect_classes,
    noise_terms,
    unrelated_terms,
)
from ascakit.factorize.relatives.shared_steps import check_model, component_fields, rounding_ss
from ascakit.factorize.sca import term_labels
from ascakit.factorize.svd import check_enough, leading_axes, signs
from ascakit.inference.uncertainty.refitting import fixed_terms
from ascakit.preprocess.new_samples import new_samples


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AnovaPLS(Components):
    """The PLS components of an effect. :func:`anova_pls` makes one.

    It has the attributes of :class:`~ascakit.factorize.Components`, and these.
    ``explained_variance_ratio`` is of the predictors, the effect plus noise.

    Attributes
    ----------
    weights : DataFrame
        Variables x components, of unit length. They apply to the deflated predictors.
    effect_loadings : DataFrame
        Variables x components: the regression of the effect on the scores.
    effect_variance_ratio : Series
        Each component's share of the effect's sum of squares.
    vip : Series
        Each variable's importance in the projection. The squares average 1.
    classes : Series or None
        Each sample's class; None for a term with a covariate.
    model : ASCAModel
    """

    weights: pd.DataFrame
    effect_loadings: pd.DataFrame
    effect_variance_ratio: pd.Series
    vip: pd.Series
    classes: pd.Series | None
    model: ASCAModel
    _rotations: Floats = field(repr=False)
    _maps: Training = field(repr=False)
    _coordinates: Floats = field(repr=False)

    def _lda(self) -> tuple[LDA, pd.Series]:
        if (classes := self.classes) is None:
            raise ValueError(f"{self.term!r} has a covariate, so it has no classes. Use predict.")
        return LDA.fit(
            self.scores.to_numpy().T, classes.cat.codes.to_numpy().astype(np.intp)
        ), classes

    @property
    def discriminant(self) -> Components:
        """The linear discriminants of the scores, as components for ``viz.scores``.

        They have unit variance within classes, and the loadings are the variables' coefficients.
        They are fitted to these samples, so they separate the classes even in noise.
        """
        axes, ss = self._lda()[0].axes()
        axes = axes.T * signs(self._rotations @ axes.T)
        scores, weights = self.scores.to_numpy() @ axes, self._rotations @ axes
        return Components(
            method="ANOVA-PLS discriminants",
            term=self.term,
            **component_fields(self.model.responses, scores, weights, ss / ss.sum()),
            explained_of="the separation",
            labels=self.labels,
        )

    def transform(self, new_responses: Any, *, design: Any = None) -> pd.DataFrame:
        """Return the scores of new samples, preprocessed as the training samples were.

        The intercept is taken off. With `design`, the new samples' levels of the other factors,
        a main effect's model also takes off the terms that do not involve its factor, as
        :func:`cross_validate` does. The term's own column is never read.
        """
        model = self.model
        values, samples, table = new_samples(
            new_responses, design, model.variables, model.preprocessing
        )
        other = unrelated_terms(model.design, model.design.resolve(self.term))
        if table is not None and other:
            baseline = self._maps.baseline[cells_like(model.design, table, other)]
        else:
            # Every level of the other factors counts equally, so that their effects cancel.
            typical = first_rows(model.design.levels(variables_of(model.design, other)))
            baseline = self._maps.baseline[model.design.space.cell[typical]].mean(axis=0)
        scores = values @ self._rotations - baseline @ (self._coordinates @ self._rotations)
        return pd.DataFrame(scores, samples, self.scores.columns)

    def predict(self, new_responses: Any, *, design: Any = None) -> pd.DataFrame:
        """Return the predicted effect, new samples x variables. See :meth:`transform`."""
        mean = self._maps.mean @ self._maps.estimator @ self._coordinates
        scores = self.transform(new_responses, design=design)
        effect = scores.to_numpy() @ self.effect_loadings.to_numpy().T + mean
        return pd.DataFrame(effect, scores.index, self.model.variables)

    def classify(self, new_responses: Any, *, design: Any = None) -> pd.Series:
        """Return each new sample's class, by LDA on its scores. See :meth:`transform`."""
        (lda, classes), scores = self._lda(), self.transform(new_responses, design=design)
        codes = lda.classify(scores.to_numpy().T)[-1]
        found = pd.Categorical.from_codes(codes, classes.cat.categories)
        return pd.Series(found, scores.index, name=self.term)

    def _sections(self) -> Iterator[Section]:
        yield f"{self.method} of {self.term}"
        yield from self._reading()
        yield f"{self.model.description[0]} Cumulative percent, in the training samples:"
        shares = {
            f"the {self.term} effect": self.effect_variance_ratio,
            self.explained_of: self.explained_variance_ratio,
        }
        yield 100 * pd.DataFrame(shares).cumsum()


def anova_pls(model: ASCAModel, term: str, n_components: int = 2) -> AnovaPLS:
    """Regress an effect on that effect plus noise, by partial least squares.

    The noise is the residuals, and the term's error term if that is a random term. Both tables
    are centred and not scaled again. With one factor this is PLS discriminant analysis.

    Parameters
    ----------
    model : ASCAModel
        A fit from :func:`ascakit.asca`.
    term : str
        A fixed term, or a sum of them.
    n_components : int, default 2
        It may exceed the term's degrees of freedom.

    Returns
    -------
    AnovaPLS
        With many variables its scores separate the levels even in noise. Judge it by
        :func:`cross_validate`.

    References
    ----------
    El Ghaziri, Qannari, Moyon & Alexandre-Gouabau (2015), Electron. J. Appl. Stat. Anal. 8:214.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> pls = ak.anova_pls(model, "diet", 4)
    >>> round(float((pls.vip**2).mean()), 6)
    1.0
    >>> ax = ak.viz.scores(pls.discriminant)
    """
    check_model("anova_pls", model)
    terms, design = fixed_terms("anova_pls", model, term), model.design
    count, name = check_count("n_components", n_components), " + ".join(terms)
    core = Effect.of(design, model.decomposition, terms).core
    leading_axes(core, 1, repr(name), rounding_ss(model))  # refuses an effect that is zero
    maps, cell = Training.of(design, terms, np.arange(len(design))), design.space.cell
    coordinates, predictors, root = maps.split(model.decomposition.values(), cell)
    spread = maps.spread[cell]
    pls = PLS.fit(predictors, spread @ root, min(count, *predictors.shape))
    score_ss = np.square(pls.scores).sum(axis=1)
    check_enough(count, int(np.count_nonzero(score_ss)), repr(name))
    sign, explained = signs(pls.loadings.T), pls.ss(pls.target_loadings)
    effect_loadings = (pls.scores @ spread / score_ss[:, None]) @ maps.estimator @ coordinates
    names, variables = component_names(count), model.variables
    vip = np.sqrt(len(variables) * explained @ np.square(pls.weights) / explained.sum())
    shares = pls.ss(pls.loadings) / squared_norm(predictors)
    return AnovaPLS(
        method="ANOVA-PLS",
        term=name,
        **component_fields(model.responses, pls.scores.T * sign, pls.loadings.T * sign, shares),
        explained_of=" + ".join([name, *noise_terms(design, terms)]),
        labels=term_labels(design, terms).set_axis(model.samples),
        weights=pd.DataFrame(pls.weights.T * sign, variables, names),
        effect_loadings=pd.DataFrame(effect_loadings.T * sign, variables, names),
        effect_variance_ratio=pd.Series(explained / squared_norm(spread @ root), names),
        vip=pd.Series(vip, variables, name="vip"),
        classes=effect_classes(design, terms),
        model=model,
        _rotations=pls.rotations.T * sign,
        _maps=maps,
        _coordinates=coordinates,
        _design=design,
    )
