"""ANOVA-PLS: the regression of an effect on that effect plus error."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_count, listing
from ascakit._groups import first_rows
from ascakit._linalg import squared_norm
from ascakit._result import Section
from ascakit._structured import dense
from ascakit._types import Floats, Ints
from ascakit.design import Design
from ascakit.factorize import ASCAModel
from ascakit.factorize.components import Components, component_fields, component_names
from ascakit.factorize.effects import Effect, errors_and_residuals, variables_of
from ascakit.factorize.sca import term_labels
from ascakit.factorize.svd import check_enough, leading_axes, signs
from ascakit.inference.uncertainty.refitting import fixed_terms
from ascakit.methods.lda import LDA
from ascakit.methods.pls import PLS
from ascakit.methods.shared_steps import check_estimable, check_least_squares, rounding_ss
from ascakit.methods.training import Training, effect_classes, unrelated_terms
from ascakit.preprocess.new_samples import new_samples


def _as_text(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value).strip()


def _cells_like(design: Design, table: pd.DataFrame, terms: tuple[str, ...]) -> Ints:
    """Find, for each row of a new table, a cell with the same values of some terms' variables."""
    cure = (
        "Unless the data are centred within levels, you can leave design= out, which keeps the "
        "other terms' effects in the new samples."
    )
    names, variables = variables_of(design, terms), design.variables
    columns, rows = [variables[name].column for name in names], first_rows(design.levels(names))
    if computed := [name for name in names if variables[name].column is None]:
        raise InputError(f"The effect of {listing(computed)} is not known for new rows. {cure}")
    if absent := [column for column in columns if column not in table]:
        raise InputError(
            f"design= lacks {listing(absent)}, whose effect is to be taken off. Add it."
        )
    trained, wanted = (
        pd.MultiIndex.from_frame(part[columns].astype(object).map(_as_text))
        for part in (design.table.iloc[rows], table)
    )
    if ((positions := trained.get_indexer(wanted)) < 0).any():
        unseen = listing(", ".join(values) for values in wanted[positions < 0].unique())
        raise InputError(f"No training sample has {listing(columns)} = {unseen}. {cure}")
    return np.asarray(design.space.cell[rows[positions]])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AnovaPLS(Components):
    """The PLS components of an effect. :func:`anova_pls` makes one.

    It has the attributes of :class:`~ascakit.factorize.Components`, and these.
    ``explained_variance_ratio`` is of the predictors, the effect plus error.

    Attributes
    ----------
    weights : DataFrame
        Variables x components, of unit length. They apply to the deflated predictors.
    effect_loadings : DataFrame
        Variables x components: the regression of the effect on the scores.
    effect_variance_ratio : Series
        Each component's share of the effect's sum of squares.
    vip : Series
        Each variable's importance in the projection, ``sqrt(p * sum(ss * w**2) / sum(ss))`` over
        the components, for p variables, weights w and explained sums of squares ss.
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
            raise InputError(f"{self.term!r} has a covariate, so it has no classes. Use predict.")
        codes = classes.cat.codes.to_numpy().astype(np.intp)
        return LDA.fit(self.scores.to_numpy().T, codes), classes

    @property
    def discriminant(self) -> Components:
        """The linear discriminants of the scores, as components for ``viz.scores``.

        They have unit variance within classes, and the loadings are the variables' coefficients.
        They are fitted to these samples, so they separate the classes even in pure noise.
        """
        axes, ss = self._lda()[0].axes()
        axes = axes.T * signs(self._rotations @ axes.T)
        scores, weights = self.scores.to_numpy() @ axes, self._rotations @ axes
        return Components(
            method="ANOVA-PLS discriminants",
            term=self.term,
            **component_fields(self.model, scores, weights, ss / ss.sum()),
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
            new_responses, design, model.responses.variables, model.preprocessing
        )
        other = unrelated_terms(model.design, model.design.resolve(self.term))
        if table is not None and other:
            baseline = self._maps.baseline[_cells_like(model.design, table, other)]
        else:
            # Every level of the other factors counts equally, so that their effects cancel.
            typical = first_rows(model.design.levels(variables_of(model.design, other)))
            baseline = dense(self._maps.baseline[model.design.space.cell[typical]]).mean(axis=0)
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
        predicted = pd.Categorical.from_codes(codes, classes.cat.categories)
        return pd.Series(predicted, scores.index, name=self.term)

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
    """Regress an effect on that effect plus error, by partial least squares.

    The error is the residuals, and the term's error term if that is a random term. Both tables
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
        With many variables its scores separate the levels even in pure noise. Judge it by
        :func:`cross_validate`.

    See Also
    --------
    cross_validate : Predicts left-out samples, and tests the predictions.
    apca : The principal components of the same table.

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
    check_least_squares("anova_pls", model)
    terms, design = fixed_terms("anova_pls", model, term), model.design
    check_estimable("anova_pls", model, terms)
    count, name = check_count("n_components", n_components), " + ".join(terms)
    core = Effect.of(design, model.decomposition, terms).core
    leading_axes(core, 1, repr(name), rounding_ss(model))  # refuses an effect that is zero
    maps, cell = Training.of(design, terms, np.arange(len(design))), design.space.cell
    coordinates, predictors, root = maps.split(model.decomposition.values(), cell)
    effect_basis = maps.effect_basis[cell]
    pls = PLS.fit(predictors, effect_basis @ root, min(count, *predictors.shape))
    score_ss = np.square(pls.scores).sum(axis=1)
    check_enough(count, int(np.count_nonzero(score_ss)), repr(name))
    sign, explained = signs(pls.loadings.T), pls.ss(pls.target_loadings)
    effect_loadings = (pls.scores @ effect_basis / score_ss[:, None]) @ maps.estimator @ coordinates
    names, variables = component_names(count), model.variables
    vip = np.sqrt(len(variables) * explained @ np.square(pls.weights) / explained.sum())
    shares = pls.ss(pls.loadings) / squared_norm(predictors)
    return AnovaPLS(
        method="ANOVA-PLS",
        term=name,
        **component_fields(model, pls.scores.T * sign, pls.loadings.T * sign, shares),
        explained_of=" + ".join([name, *errors_and_residuals(design, terms)]),
        labels=term_labels(design, terms).set_axis(model.samples),
        weights=pd.DataFrame(pls.weights.T * sign, variables, names),
        effect_loadings=pd.DataFrame(effect_loadings.T * sign, variables, names),
        effect_variance_ratio=pd.Series(explained / squared_norm(effect_basis @ root), names),
        vip=pd.Series(vip, variables, name="vip"),
        classes=effect_classes(design, terms),
        model=model,
        _rotations=pls.rotations.T * sign,
        _maps=maps,
        _coordinates=coordinates,
        _design=design,
    )
