"""Fit one linear mixed model to many variables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ascakit._checks import InputError
from ascakit._groups import spans
from ascakit._linalg import orthonormal, row_squares
from ascakit._tolerances import CANCELLATION
from ascakit._types import Bools, Floats, Ints
from ascakit.factorize.mixed.layout import LARGEST_RATIO, RandomTerm, Solution, identified, whitened
from ascakit.factorize.mixed.solver import Solver
from ascakit.factorize.weighted_least_squares import WeightedLeastSquares

_SAME_DF = 1e-5


@dataclass(frozen=True)
class MixedFit:
    """Estimates with the variables on the last axis, and terms in the order given.

    A variable that is not `fitted` has NaN for every estimate, and exactly one of the three flags.

    Attributes
    ----------
    coefficients : ndarray, shape (p, variables)
    coefficient_covariance : ndarray, shape (p, p, variables), or None if not asked for
    covariances : tuple of ndarray, shape (q, q, variables)
        The covariance of each term's effects.
    residual_variance : ndarray, shape (variables,)
    blups : tuple of ndarray, shape (levels, q, variables)
    log_likelihood : ndarray, shape (variables,)
        Restricted or not, as fitted, with the constants of lme4's ``logLik``.
    effective_dimensions : ndarray, shape (terms + 1, variables)
        Each term's share of the trace of the hat matrix, then what is left for the residual.
    constant : ndarray of bool
        The observed values are all equal.
    inestimable : ndarray of bool
        The observed samples do not determine the model, or it leaves no residual.
    unconverged : ndarray of bool
    """

    coefficients: Floats
    coefficient_covariance: Floats | None
    covariances: tuple[Floats, ...]
    residual_variance: Floats
    blups: tuple[Floats, ...]
    log_likelihood: Floats
    effective_dimensions: Floats
    constant: Bools
    inestimable: Bools
    unconverged: Bools

    @property
    def fitted(self) -> Bools:
        """Which variables have estimates."""
        return np.asarray(~(self.constant | self.inestimable | self.unconverged))

    @property
    def variances(self) -> tuple[Floats, ...]:
        """Each term's variances, as q x variables."""
        return tuple(np.diagonal(covariance).T for covariance in self.covariances)

    @property
    def correlations(self) -> tuple[Floats, ...]:
        """Each term's correlations, as q x q x variables; NaN where a variance is zero."""
        deviations = (np.sqrt(np.where(v > 0, v, np.nan)) for v in self.variances)
        pairs = zip(self.covariances, deviations, strict=True)
        return tuple(np.clip(covariance / sd / sd[:, None], -1, 1) for covariance, sd in pairs)


@dataclass(frozen=True, eq=False)
class Sampling:
    """The sampling distribution of each variable's coefficients b, with the variables first.

    A function l'b has the estimated variance v = l'Cl. Satterthwaite's df are 2 v^2 / Var(v), where
    Var(v) follows from the observed information by the delta method (Giesbrecht & Burns 1985)::

        1 / df = 1 / residual_df + sum_k (l' D_k l / v)^2

    Attributes
    ----------
    coefficients : ndarray, shape (variables, p)
    covariance : ndarray, shape (variables, p, p)
        C.
    derivatives : ndarray, shape (variables, parameters, p, p)
        The D_k: those of C by the variance parameters, standardised by their information.
    residual_df : ndarray, shape (variables,)
    unscaled : ndarray, shape (variables, p, p)
        U, the inverse of X'X on the observed rows.
    """

    coefficients: Floats
    covariance: Floats
    derivatives: Floats
    residual_df: Floats
    unscaled: Floats

    def estimate(self, functions: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the estimates, variances and df of rows l, as variables x functions.

        The functions are the same for all variables, or a stack with each variable's own.
        """
        rows = functions if functions.ndim == 3 else functions[None]
        variance = (rows @ self.covariance * rows).sum(axis=-1)
        changes = (rows[:, None] @ self.derivatives * rows[:, None]).sum(axis=-1)
        shares = changes / np.where(variance > 0, variance, np.nan)[:, None]
        df = 1 / (1 / np.maximum(self.residual_df, 1)[:, None] + np.square(shares).sum(axis=1))
        return (rows @ self.coefficients[..., None])[..., 0], variance, df

    def mean_squares(self, hypotheses: Floats) -> Floats:
        """Return ``trace(L C L' inv(L U L')) / q`` for a stack of L, as variables x hypotheses.

        In a balanced design that is the mean square of the error stratum that L lies in.
        """
        actual, unscaled = (
            hypotheses @ C[:, None] @ hypotheses.swapaxes(1, 2)
            for C in (self.covariance, self.unscaled)
        )
        ratios = np.linalg.pinv(np.nan_to_num(unscaled), hermitian=True) @ actual
        return np.asarray(ratios.trace(axis1=2, axis2=3) / hypotheses.shape[1])

    def f_test(self, hypothesis: Floats) -> tuple[Floats, Floats]:
        """Return Wald's F for ``L b = 0``, and its denominator df (Fai & Cornelius 1996).

        F is the mean of the squared t of q uncorrelated functions, the eigenvectors of L C L'.
        The df give F the mean ``E / q``, for ``E = sum df_i / (df_i - 2)``.
        They are 2 if E is infinite.
        """
        axes = np.linalg.eigh(np.nan_to_num(hypothesis @ self.covariance @ hypothesis.T))[1]
        estimates, variances, df = self.estimate(axes.swapaxes(1, 2) @ hypothesis)
        # 2 E / (E - q) is this harmonic mean, which keeps its digits when the df are large.
        matched = 2 + 1 / np.mean(1 / np.where(df <= 2, np.inf, df - 2), axis=1).clip(
            np.finfo(float).tiny
        )
        same = np.ptp(df, axis=1) < _SAME_DF
        matched = np.where(same, df.mean(axis=1), np.where((df <= 2).any(axis=1), 2, matched))
        return np.mean(estimates**2 / variances, axis=1), matched


class MixedDesign:
    """The design of a linear mixed model, factorised once for any number of responses.

    Parameters
    ----------
    X : ndarray, shape (n, p)
        The fixed effects' columns, of full rank.
    terms : sequence of RandomTerm
        Nested or crossed, and independent of each other. With none, the fit is least squares.

    References
    ----------
    Bates, Mächler, Bolker and Walker (2015). Fitting linear mixed-effects models using lme4.
    Journal of Statistical Software 67(1).

    Examples
    --------
    >>> design = MixedDesign(np.ones((6, 1)), [RandomTerm(np.array([0, 0, 1, 1, 2, 2]))])
    >>> fit = design.fit(np.array([[1.0, 3, 4, 6, 7, 9]]).T)
    >>> fit.variances[0].round(6), fit.residual_variance.round(6)
    (array([[8.]]), array([2.]))
    """

    def __init__(self, X: Floats, terms: Sequence[RandomTerm]) -> None:
        X = np.asarray(X, dtype=float)
        _check_columns("The fixed effects", X, len(X))
        for index, term in enumerate(terms):
            _check_term(f"random term {index}", term, len(X))
        self._basis, triangle = np.linalg.qr(X)
        self._to_coefficients = np.linalg.inv(triangle)
        self._log_determinant = 2 * np.log(np.abs(triangle.diagonal())).sum()
        parts = [(i, *part) for i, term in enumerate(terms) for part in term.independent_parts()]
        # The solvers see each group of correlated effects as a term of its own.
        self._terms = [whitened(part) for _, _, part in parts]
        self._places = [(index, place) for index, place, _ in parts]
        self._shapes = [
            (int(np.max(term.codes)) + 1, 1 if term.columns is None else np.shape(term.columns)[1])
            for term in terms
        ]
        self._complete = Solver(self._basis, self._terms, np.ones(len(X), bool))

    @property
    def identified(self) -> bool:
        """Whether complete responses tell the variances from each other and the fixed effects."""
        return self._complete.identified

    def fit(self, Y: Floats, *, reml: bool = True, covariance: bool = False) -> MixedFit:
        """Fit each column of `Y`, in which NaN marks a missing value.

        Parameters
        ----------
        Y : ndarray, shape (n, variables)
        reml : bool
            Maximise the restricted likelihood, or else the likelihood.
        covariance : bool
            Also return the covariance of the fixed effects.
        """
        Y = np.asarray(Y, dtype=float)
        if Y.ndim != 2 or len(Y) != len(self._basis):
            raise InputError(f"Y has shape {Y.shape}. Give {len(self._basis)} rows x variables.")
        if np.isinf(Y).any():
            raise InputError("Y holds infinite values. Mark a missing value with NaN.")
        fit = self._blank(Y)
        for columns, solver, samples, start, residuals, size in self._regressions(Y, ~fit.constant):
            solution = solver.solve(residuals, samples.weights, reml)
            self._store(fit, columns, solution, start, size, samples.weights, reml)
        if covariance:
            sampling = self.sampling(Y, fit, reml=reml)
            fit = replace(fit, coefficient_covariance=np.moveaxis(sampling.covariance, 0, -1))
        return fit

    def sampling(self, Y: Floats, fit: MixedFit, *, reml: bool, first: int = 0) -> Sampling:
        """Describe how the coefficients vary, for the columns Y of a fit that begin at `first`."""
        B, chunk = self._to_coefficients, slice(first, first + Y.shape[1])
        p = len(B)
        size = sum(term.width * (term.width + 1) // 2 for term in self._terms)
        shapes = (), (), (size,)
        covariance, unscaled, derivatives = (
            np.full((Y.shape[1], *k, p, p), np.nan) for k in shapes
        )
        for columns, solver, samples, _, residuals, _ in self._regressions(Y, fit.fitted[chunk]):
            variance, relative = fit.residual_variance[first + columns, None, None], []
            for term, (index, place) in zip(self._terms, self._places, strict=True):
                G = np.moveaxis(
                    fit.covariances[index][place[:, None], place][..., first + columns], -1, 0
                )
                root = np.linalg.inv(term.whitener)
                relative.append(root @ (G / variance) @ root.T)
            C = samples.inverse
            unscaled[columns] = B @ C @ B.T
            if relative:
                search = solver.search(residuals, samples.weights, reml)
                C, dC = search.coefficient_covariance(relative)
                derivatives[columns] = variance[:, None] * (B @ dC @ B.T)
            covariance[columns] = variance * (B @ C @ B.T)
        return Sampling(
            fit.coefficients.T[chunk],
            covariance,
            derivatives,
            (~np.isnan(Y)).sum(axis=0) - reml * p,
            unscaled,
        )

    def _regressions(
        self, Y: Floats, wanted: Bools
    ) -> Iterator[tuple[Ints, Solver, WeightedLeastSquares, Floats, Floats, Floats]]:
        """Yield `_chunks` with least-squares coefficients, unit residuals, and their lengths."""
        for columns, solver, samples in self._chunks(~np.isnan(Y), wanted):
            values = np.nan_to_num(Y.T[columns][:, solver.rows])
            start, residuals = (part[:, 0] for part in samples.regress(values[:, None]))
            size = np.sqrt(row_squares(residuals))
            if not (varies := size > CANCELLATION * np.sqrt(row_squares(values))).any():
                continue
            subset = samples
            if not varies.all() and len(samples.weights) > 1:
                subset = WeightedLeastSquares(solver.basis, samples.weights[varies])
            unit_residuals = residuals[varies] / size[varies, None]
            yield columns[varies], solver, subset, start[varies], unit_residuals, size[varies]

    def random_effect(self, index: int, effects: Floats) -> Floats:
        """Return Z u, samples x variables, for a term's effects as levels x q x variables."""
        total = np.zeros((len(self._basis), effects.shape[-1]))
        for term, (owner, place) in zip(self._terms, self._places, strict=True):
            if owner == index:
                columns = term.columns @ np.linalg.inv(term.whitener)
                total += np.einsum("nq,nqv->nv", columns, effects[:, place][term.codes])
        return total

    def _chunks(
        self, observed: Bools, wanted: Bools
    ) -> Iterator[tuple[Ints, Solver, WeightedLeastSquares]]:
        """Yield the variables that their samples identify, a few at a time."""
        rows = np.asarray(observed[:, wanted].any(axis=1))
        if not rows.any():
            return
        solver = self._complete if rows.all() else Solver(self._basis, self._terms, rows)
        if not solver.identified:
            return
        complete = observed[rows].all(axis=0)
        for columns in _split(np.flatnonzero(wanted & complete), solver.chunk_size(complete=True)):
            yield columns, solver, solver.samples
        for columns in _split(
            np.flatnonzero(wanted & ~complete), solver.chunk_size(complete=False)
        ):
            pattern = observed.T[columns][:, rows].astype(float)
            usable = identified(WeightedLeastSquares(solver.basis, pattern), solver.terms)
            if usable.any():
                yield columns[usable], solver, WeightedLeastSquares(solver.basis, pattern[usable])

    def _blank(self, Y: Floats) -> MixedFit:
        def missing(*shape: int) -> Floats:
            return np.full((*shape, Y.shape[1]), np.nan)

        p = self._basis.shape[1]
        constant = np.fmax.reduce(Y, axis=0) == np.fmin.reduce(Y, axis=0)
        return MixedFit(
            coefficients=missing(p),
            coefficient_covariance=None,
            covariances=tuple(missing(width, width) for _, width in self._shapes),
            residual_variance=missing(),
            blups=tuple(missing(*shape) for shape in self._shapes),
            log_likelihood=missing(),
            effective_dimensions=missing(len(self._shapes) + 1),
            constant=constant,
            inestimable=~constant,
            unconverged=np.zeros_like(constant),
        )

    def _store(
        self,
        fit: MixedFit,
        columns: Ints,
        solution: Solution,
        start: Floats,
        size: Floats,
        observed: Floats,
        reml: bool,
    ) -> None:
        """Write the solution for residuals of length 1 into `fit`, in the user's units."""
        bounded = np.ones(len(columns), bool)
        for G in solution.covariances:
            bounded &= np.abs(G).max(axis=(1, 2)) < LARGEST_RATIO / 2
        fit.inestimable[columns] = ~bounded
        fit.unconverged[columns] = bounded & ~solution.converged
        good = bounded & solution.converged

        def put(target: Floats, values: Floats) -> None:
            target[..., columns[good]] = np.moveaxis(values[good], 0, -1)

        n, p, B = observed.sum(axis=1), self._basis.shape[1], self._to_coefficients
        df = n - reml * p
        variance = solution.penalized_ss * size**2 / df
        put(fit.residual_variance, variance)
        deviance = solution.log_determinant + df * (1 + np.log(2 * np.pi * variance))
        put(fit.log_likelihood, -(deviance + reml * self._log_determinant) / 2)
        put(fit.coefficients, (start + solution.coefficients * size[:, None]) @ B.T)
        scale = variance[:, None, None]
        covariances, blups, dimensions = self._by_term(solution)
        put(fit.effective_dimensions, np.column_stack([dimensions, n - p - dimensions.sum(axis=1)]))
        for index in range(len(self._shapes)):
            put(fit.covariances[index], scale * covariances[index])
            put(fit.blups[index], size[:, None, None] * blups[index])

    def _by_term(self, solution: Solution) -> tuple[list[Floats], list[Floats], Floats]:
        """Join the parts' covariances, BLUPs and effective dimensions, for the user's columns."""
        count = len(solution.converged)
        covariances = [np.zeros((count, width, width)) for _, width in self._shapes]
        blups = [np.zeros((count, *shape)) for shape in self._shapes]
        dimensions = np.zeros((count, len(self._shapes)))
        for part, (index, place) in enumerate(self._places):
            W = self._terms[part].whitener
            covariances[index][:, place[:, None], place] = W @ solution.covariances[part] @ W.T
            blups[index][:, :, place] = np.tensordot(solution.blups[part], W, (2, 1))
            dimensions[:, index] += solution.effective_dimensions[:, part]
        return covariances, blups, dimensions


def _split(columns: Ints, width: int) -> list[Ints]:
    return [columns[part] for part in spans(len(columns), width)]


def _check_columns(name: str, columns: Floats, n: int) -> None:
    if columns.ndim != 2 or len(columns) != n or not np.isfinite(columns).all():
        raise InputError(f"{name} must be a matrix of finite numbers with {n} rows.")
    if not 0 < columns.shape[1] == orthonormal(columns).shape[1]:
        raise InputError(f"{name} must be one or more independent columns. Drop any redundant one.")


def _check_term(name: str, term: RandomTerm, n: int) -> None:
    codes = np.asarray(term.codes)
    if codes.shape != (n,) or codes.dtype.kind != "i" or codes.min() < 0:
        raise InputError(f"The codes of {name} must be {n} integers, from 0.")
    if term.columns is not None:
        _check_columns(f"The columns of {name}", np.asarray(term.columns, dtype=float), n)
