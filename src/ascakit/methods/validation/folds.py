"""One fold: its training rows, their fit, and the predictions of the rows left out."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from ascakit._groups import indicator, members_by_size
from ascakit._linalg import transposed
from ascakit._types import Floats, Ints
from ascakit.design import Design
from ascakit.factorize import ASCAModel
from ascakit.inference.uncertainty.fold_failure import fold_failure
from ascakit.methods.lda import LDA
from ascakit.methods.pls import squares
from ascakit.methods.training import Training
from ascakit.methods.validation.recipe import Recipe


@dataclass(frozen=True, eq=False)
class Tally:
    """Sums over left-out rows. Leading axes are those of a stack of data sets.

    Attributes
    ----------
    rows : ndarray
    press : ndarray
        The prediction error sum of squares with 0, 1, ... components.
    predicted : ndarray or None
        Component counts x rows: the class of each.
    """

    rows: Ints
    press: Floats
    predicted: Ints | None

    @classmethod
    def gathered(cls, tallies: Iterable[Self]) -> Self:
        """Add up the folds, with the predictions in the order of the samples."""
        folds = list(tallies)
        rows, press = np.concatenate([t.rows for t in folds]), np.sum([t.press for t in folds], 0)
        order, classes = np.argsort(rows), [t.predicted for t in folds if t.predicted is not None]
        return cls(rows[order], press, np.concatenate(classes, -1)[..., order] if classes else None)

    def unstacked(self, rows: Ints) -> Self:
        """Add up a stack of folds of one data set, which left out these rows."""
        predicted = None if self.predicted is None else np.hstack([*self.predicted])
        return type(self)(rows, self.press.sum(axis=0), predicted)


@dataclass(frozen=True, eq=False)
class Prediction:
    """What the folds of one cross-validation share.

    Attributes
    ----------
    recipe : Recipe
    classes : ndarray or None
        Each sample's class.
    groups : ndarray or None
        Each sample's subject or block, if a left-out one is centred on its own mean.
    cache_size : int
        How many entries of the folds' bases may be cached for another pass.
    """

    design: Design
    terms: tuple[str, ...]
    recipe: Recipe
    classes: Ints | None
    groups: Ints | None
    cache_size: int
    _cache: dict[bytes, Training] = field(default_factory=dict)

    @cached_property
    def by_cell(self) -> Ints:
        """The rows in the order of their cells, so that folds of one kind have one design."""
        return np.argsort(self.design.space.cell, kind="stable")

    def folds(self, fold: Ints) -> list["Fold"]:
        """Take each sample's fold. Folds of one kind come together."""
        stacks = members_by_size(fold[self.by_cell])
        folds = (Fold(self, self.by_cell[places]) for stack in stacks for places in stack)
        return sorted(folds, key=lambda one: one.kind)

    def maps(self, fold: "Fold") -> Training:
        """Return the maps of a fold's training rows. Keep the latest and as many as fit.

        With a covariate each fold has its own, and each has a row for every sample.
        """
        if (maps := self._cache.get(fold.kind)) is None:
            try:
                maps = Training.of(self.design, self.terms, fold.train)
            except ValueError as error:
                out = np.sort(fold.out)
                raise fold_failure(self.design, " + ".join(self.terms), out, error) from error
            cells, rank = maps.basis.shape
            if len(self._cache) * cells * rank > self.cache_size:
                with suppress(KeyError):  # another thread may have done it
                    self._cache.popitem()
            self._cache[fold.kind] = maps
        return maps


@dataclass(frozen=True, eq=False)
class Fold:
    """The rows that are left out. Those that are trained on are listed only when needed."""

    job: Prediction
    out: Ints

    @property
    def kind(self) -> bytes:
        """Is the same for folds that leave the same numbers in the cells."""
        return self.job.design.space.cell[self.out].tobytes()

    @property
    def train(self) -> Ints:
        """The other rows, in the order of their cells."""
        rows = self.job.by_cell
        return rows[~np.isin(rows, self.out)]

    def preprocessed(self, model: ASCAModel) -> tuple[Floats, Floats]:
        """Return the training and left-out rows, as the training rows alone say to treat them."""
        new, table = model.responses.take(self.out), model.design.table.iloc[self.out]
        train = self.train
        self.job.maps(self)  # explains a design that does not fit
        if model.responses.incomplete:
            trained = model.refit(train)
            # Zero is the training mean, which knows nothing of the sample's level.
            held_out = np.nan_to_num(trained.preprocessing.apply(new, table))
            return trained.decomposition.values(), held_out
        learned, values = model.pipeline.fit(model.responses.take(train), model.design.take(train))
        return values, learned.apply(new, table)

    def predict(
        self, train: Floats, out: Floats, summary: tuple[Ints, Floats] | None = None
    ) -> Tally:
        """Fit the training rows, and judge the predictions of the others.

        `train` may be a shorter table with the same cross-products. `summary` then has, for each
        of its rows, a sample of the same cell, and the root of the count that it stands for.
        """
        job, maps, cell = self.job, self.job.maps(self), self.job.design.space.cell
        rows, weights = summary or (self.train, np.ones(train.shape[-2]))
        trained, left_out = cell[rows], cell[self.out]
        pls, coordinates, root = job.recipe.fit(maps, train, trained, weights[:, None])
        scores = pls.rotations @ transposed(out - maps.baseline[left_out] @ coordinates)
        if job.groups is not None:
            members = indicator(np.unique(job.groups[self.out], return_inverse=True)[1])
            scores = scores - (scores @ (members / members.sum(axis=0))) @ members.T
        targets = (maps.effect_basis[left_out] @ root)[..., None, :, :]
        fitted = (scores[..., None] * pls.target_loadings[..., None, :]).cumsum(axis=-3)
        press = np.concatenate([squares(targets), squares(targets - fitted)], axis=-1)
        if job.classes is None:
            return Tally(self.out, press, None)
        present, codes = np.unique(job.classes[rows], return_inverse=True)
        lda = LDA.of_summary(pls.scores, codes, weights) if summary else LDA.fit(pls.scores, codes)
        return Tally(self.out, press, present[lda.classify(scores)])
