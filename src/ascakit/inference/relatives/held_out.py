"""Leaving units out of an ANOVA-PLS fit, and predicting them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ascakit._checks import listing
from ascakit._groups import constant_within, indicator
from ascakit._linalg import flipped
from ascakit._types import Floats, Ints
from ascakit.design import Design
from ascakit.factorize import ASCAModel
from ascakit.factorize.effects import variables_of
from ascakit.factorize.relatives.partial_least_squares import LDA, PLS, squares
from ascakit.factorize.relatives.prediction import Training
from ascakit.inference.uncertainty.sampling_units import SamplingUnits


def centring_term(design: Design, terms: tuple[str, ...], units: SamplingUnits) -> str | None:
    """Find the finest random term that is left out whole, and within which the terms vary."""
    own = variables_of(design, terms)
    levels = {
        name: design.levels(term.factors)
        for name, term in design.terms.items()
        if term.random and term.factors and not term.covariates
    }
    fitting = (
        name
        for name, codes in levels.items()
        if constant_within(units.of_sample, codes)
        and not constant_within(design.levels(own), codes)
    )
    return max(fitting, key=lambda name: int(levels[name].max()), default=None)


@dataclass(frozen=True, eq=False)
class Tally:
    """Sums over left-out rows. Leading axes are those of a stack of data sets.

    Attributes
    ----------
    press : ndarray
        The squared errors with 0, 1, ... components.
    predicted : ndarray or None
        Component counts x rows: the class of each.
    """

    press: Floats
    predicted: Ints | None


@dataclass(frozen=True, eq=False)
class Fold:
    """The rows that are trained on, those that are left out, and the maps of the former.

    `groups` holds the left-out rows' subjects or blocks, if each is centred on its own mean.
    """

    train: Ints
    out: Ints
    cell: Ints
    maps: Training
    groups: Ints | None

    @classmethod
    def every(
        cls, design: Design, terms: tuple[str, ...], fold: Ints, centring: str | None
    ) -> list[Self]:
        """Set up the folds. Those that leave the same numbers in the cells share their maps."""
        cell, folds = design.space.cell, []
        groups = design.levels(design.terms[centring].factors) if centring else None
        known: dict[bytes, Training] = {}
        for number in range(int(fold.max()) + 1):
            train, out = np.flatnonzero(fold != number), np.flatnonzero(fold == number)
            if (key := np.sort(cell[out]).tobytes()) not in known:
                try:
                    known[key] = Training.of(design, terms, train)
                except ValueError as error:
                    raise ValueError(
                        f"{' + '.join(terms)!r} cannot be cross-validated: the model does not fit "
                        f"without the samples {listing(design.table.index[out])}. Try folds='loo', "
                        f"or a formula whose cells all have two units or more. {error}"
                    ) from error
            own = None if groups is None else np.unique(groups[out], return_inverse=True)[1]
            folds.append(cls(train, out, cell, known[key], own))
        return folds

    def preprocessed(self, model: ASCAModel) -> tuple[Floats, Floats]:
        """Return the training and left-out rows, as the training rows alone say to treat them."""
        new, table = model.responses.take(self.out), model.design.table.iloc[self.out]
        if model.responses.incomplete:
            trained = model.refit(self.train)
            # Zero is the training mean, which knows nothing of the sample's level.
            held_out = np.nan_to_num(trained.preprocessing.apply(new, table))
            return trained.decomposition.values(), held_out
        design = model.design.take(self.train)
        learned, values = model.pipeline.fit(model.responses.take(self.train), design)
        return values, learned.apply(new, table)

    def predict(self, train: Floats, out: Floats, count: int, classes: Ints | None) -> Tally:
        """Fit the training rows, and judge the predictions of the others."""
        maps, trained, left_out = self.maps, self.cell[self.train], self.cell[self.out]
        coordinates, predictors, root = maps.split(train, trained)
        pls = PLS.fit(predictors, maps.spread[trained] @ root, count)
        scores = pls.rotations @ flipped(out - maps.baseline[left_out] @ coordinates)
        if self.groups is not None:
            members = indicator(self.groups)
            scores = scores - (scores @ (members / members.sum(axis=0))) @ members.T
        targets = (maps.spread[left_out] @ root)[..., None, :, :]
        fitted = (scores[..., None] * pls.target_loadings[..., None, :]).cumsum(axis=-3)
        press = np.concatenate([squares(targets), squares(targets - fitted)], axis=-1)
        if classes is None:
            return Tally(press, None)
        present, codes = np.unique(classes[self.train], return_inverse=True)
        return Tally(press, present[LDA.fit(pls.scores, codes).classify(scores)])


def gathered(folds: list[Fold], tallies: list[Tally]) -> Tally:
    """Add up the folds, with the predictions in the order of the samples."""
    press = np.sum([tally.press for tally in tallies], axis=0)
    if not (parts := [tally.predicted for tally in tallies if tally.predicted is not None]):
        return Tally(press, None)
    order = np.argsort(np.concatenate([fold.out for fold in folds]))
    return Tally(press, np.concatenate(parts, axis=-1)[..., order])
