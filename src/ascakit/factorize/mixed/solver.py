"""Choosing how variables are fitted: by least squares, by a search in one ratio, or by Newton."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ascakit._linalg import row_squares
from ascakit._types import Bools, Floats
from ascakit.factorize.mixed.layout import Solution, Term, identified
from ascakit.factorize.mixed.level_sums import ByKind, OtherColumns
from ascakit.factorize.mixed.likelihood import Likelihood
from ascakit.factorize.mixed.newton import Search
from ascakit.factorize.mixed.spectral import MOST_LEVELS, Spectral
from ascakit.factorize.weighted_least_squares import WeightedLeastSquares

_CHUNK_ENTRIES = 2**18


class Solver:
    """What variables share when only `rows` were observed, each part built on first use."""

    def __init__(self, basis: Floats, terms: Sequence[Term], rows: Bools) -> None:
        self.rows, self.basis = rows, basis[rows]
        self.terms = [t._replace(codes=t.codes[rows], columns=t.columns[rows]) for t in terms]
        self.samples = WeightedLeastSquares(self.basis, np.ones((1, len(self.basis))))
        one_variance = len(terms) == 1 and terms[0].width == 1
        self._is_spectral = one_variance and terms[0].n_levels <= MOST_LEVELS

    @cached_property
    def identified(self) -> bool:
        """Whether these rows determine every fixed effect, variance and covariance."""
        return bool(identified(self.samples, self.terms)[0])

    @cached_property
    def _spectral(self) -> Spectral:
        return Spectral(self.basis, self.terms[0])

    @cached_property
    def _columns(self) -> OtherColumns:
        return OtherColumns(self.basis, self.terms)

    def chunk_size(self, *, complete: bool) -> int:
        """Return how many variables keep the largest array about as small as the cache."""
        n, m = map(int, self.basis.shape)
        if not self.terms or (complete and self._is_spectral):
            entries = max(n, m * m) if complete else m * (n + m) // 2
        else:
            columns = self._columns
            m, term = columns.matrix.shape[1], columns.eliminated
            effects = term.n_levels * term.width
            if not complete:
                entries = max(m * (n + m) // 2, effects * term.width)
            elif isinstance(columns.complete, ByKind):
                entries = max(n, m * m, effects * term.width // 2)
            else:
                entries = max(n, m * (effects + m), effects * term.width)
        return max(_CHUNK_ENTRIES // entries, 1)

    def solve(self, residuals: Floats, observed: Floats, reml: bool) -> Solution:
        """Fit least-squares residuals, given as variables x samples, that `observed` marks."""
        if not self.terms:
            return _least_squares(self.basis, residuals, observed, reml)
        if self._is_spectral and observed.all():
            return self._spectral.solve(residuals, reml=reml)
        return self.search(residuals, observed, reml).solve()

    def search(self, residuals: Floats, observed: Floats, reml: bool) -> Search:
        """Return the criterion of such residuals, for a model with random terms."""
        likelihood = Likelihood(self._columns, residuals, observed)
        return Search(likelihood, self.chunk_size(complete=bool(observed.all())), reml=reml)


def _least_squares(basis: Floats, residuals: Floats, observed: Floats, reml: bool) -> Solution:
    v, samples = len(residuals), WeightedLeastSquares(basis, observed)
    log_determinant = -np.linalg.slogdet(samples.inverse)[1] * reml
    zeros, ss = np.zeros((v, basis.shape[1])), row_squares(residuals)
    return Solution([], [], np.zeros((v, 0)), zeros, ss, log_determinant, np.ones(v, bool))
