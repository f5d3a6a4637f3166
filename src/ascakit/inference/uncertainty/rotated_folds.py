"""The folds of cross-validated scores, whose loadings are rotated to match the model's."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import numpy as np

from ascakit._groups import first_rows, members_by_size
from ascakit._linalg import transposed, without
from ascakit._progress import ProgressOption
from ascakit._types import Bools, Floats, Ints
from ascakit.factorize import ASCAModel
from ascakit.inference.uncertainty.cross_fitting import CrossFitted, CrossFitting
from ascakit.inference.uncertainty.fold_failure import fold_failure
from ascakit.inference.uncertainty.leave_one_out import Downdates, downdating_pays, only_rescales
from ascakit.inference.uncertainty.refitting import procrustes


@dataclass(frozen=True, eq=False)
class RotatedFolds(CrossFitting):
    """Cross-fitting with Procrustes rotation, for regions that do not depend on the axes."""

    def leaving_out(
        self, fold: Ints, progress: ProgressOption, executor: Executor | None
    ) -> CrossFitted:
        """Cross-fit, given each sample's fold. Leave-one-out uses downdates where they pay."""
        model, cell = self.model, self.model.design.space.cell
        shape = len(cell), len(self.loadings)
        if not (
            type(model) is ASCAModel
            and not model.design.random_loadings
            and only_rescales(model)
            and downdating_pays(shape, cell, fold.max() + 1)
        ):
            folds = [rows for stack in members_by_size(fold) for rows in stack]
            return self.run(folds, progress, executor)
        values = self.preprocessed(model.preprocessing)
        downdates = Downdates.of(values, cell, model.pipeline.scale_power(model.variables))
        fast = _Downdated(
            model, self.term, self.loadings, self.estimator, downdates, downdates.safe
        )
        batches = [*downdates.batches(), *np.flatnonzero(~fast.safe)[:, None]]
        return fast.run(batches, progress, executor)

    def _aligned(self, loadings: Floats) -> Floats:
        return loadings @ procrustes(loadings, self.loadings)

    def _if_no_refit(self, out: Ints, error: ValueError) -> NoReturn:
        raise fold_failure(self.model.design, self.term, out, error) from error


@dataclass(frozen=True, eq=False)
class _Downdated(RotatedFolds):
    """Leaves out each row of a batch on its own, with the same result as by refitting."""

    downdates: Downdates
    safe: Bools

    @cached_property
    def _adjusted(self) -> Floats:
        return without(self.estimator.nuisance, self.downdates.values)

    def _left_out(self, out: Ints) -> tuple[Floats, Floats, int]:
        if not self.safe[out[0]]:
            return super()._left_out(out)
        table, design = self.downdates, self.model.design
        train = np.delete(np.arange(len(design)), out[0])
        trained = design.take(train)
        space, effect = trained.space, trained.effect_map(design.resolve(self.term))
        means = table.means_without(out)[:, table.cell[train[first_rows(space.cell)]]]
        scales = table.scales(out)
        cores = (effect.estimator @ space.basis.T * space.counts) @ means * scales
        axes = np.linalg.svd(cores, full_matrices=False)[2][:, : self.loadings.shape[1]]
        directions = transposed(scales) * self._aligned(transposed(axes))
        in_sample = self.estimator.weights.T @ (table.values @ directions.sum(axis=0))
        return (self._adjusted[out, None] @ directions)[:, 0], in_sample, len(out)
