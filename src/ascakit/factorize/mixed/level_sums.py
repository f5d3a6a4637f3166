"""The design's cross-products within the levels of the largest random terms.

Z is the random-effects design matrix of their `JointTerm`, and C holds all other columns.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ascakit._types import Floats, Ints
from ascakit.factorize.mixed.layout import Term
from ascakit.factorize.mixed.nesting import JointTerm
from ascakit.factorize.mixed.stacks import stack_first, stack_last

_MOST_TABULATED = 2**22


class ByLevel:
    """Z'Z and Z'C of each level, and C'C: for each variable, or once for all.

    Attributes
    ----------
    zz : ndarray
        Width x width x kinds x variables. The levels of a *kind* have the same Z'Z.
    zc : ndarray
        Variables x width x levels x columns.
    cc : ndarray
        Columns x columns x variables.
    n : ndarray
        The number of samples.
    kind : ndarray
        The kind of each level. Here each is a kind of its own.
    """

    def __init__(self, zz: Floats, zc: Floats, cc: Floats, n: Floats) -> None:
        self.zz, self.zc, self.cc, self.n = zz, zc, cc, n
        self.kind = np.arange(zz.shape[2])
        self._flat: Floats = zc.reshape(len(zc), -1, len(cc))

    @classmethod
    def of(cls, term: Term, columns: Floats, observed: Floats) -> "ByLevel":
        """Sum over the samples that each row of `observed` marks."""
        zz, zc = (
            term.sums(observed.T[:, :, None] * C[:, None, :]) for C in (term.columns, columns)
        )
        cc = stack_last((columns.T * observed[:, None]) @ columns)
        zz, zc = zz.transpose(1, 3, 0, 2).copy(), zc.transpose(2, 1, 0, 3).copy()
        return cls(zz, zc, cc, observed.sum(axis=1))

    def take(self, which: Ints) -> "ByLevel":
        """Keep some variables."""
        if len(self.n) == 1:
            return self
        zz, cc = self.zz.take(which, -1), self.cc.take(which, -1)
        return ByLevel(zz, self.zc[which], cc, self.n[which])

    def onto_levels(self, effects: Floats) -> Floats:
        """Return Z'C times the effects of C, as width x levels x variables."""
        if len(self.n) == 1:
            product: Floats = self._flat[0] @ effects
        else:
            product = (self._flat @ effects.T[..., None])[..., 0].T
        return product.reshape(*self.zc.shape[1:3], -1)

    def onto_columns(self, effects: Floats) -> Floats:
        """Return C'Z times the effects of Z."""
        effects = effects.reshape(-1, effects.shape[-1])
        if len(self.n) == 1:
            return np.asarray(self._flat[0].T @ effects)
        return (effects.T.copy()[:, None] @ self._flat)[:, 0].T

    def absorbed(self, gain: Floats) -> Floats:
        """Return the sum over levels of ``C'Z gain Z'C``."""
        gained = np.einsum("vijl,vjlm->vilm", np.moveaxis(gain, -1, 0).copy(), self.zc)
        gained = gained.reshape(len(gained), *self._flat.shape[1:])
        return stack_last(self._flat.swapaxes(1, 2) @ gained)

    def explained(self, covariance: Floats) -> Floats:
        """Return each level's ``Z'C covariance C'Z``."""
        product = (self._flat @ stack_first(covariance).copy()).reshape(-1, *self.zc.shape[1:])
        return np.ascontiguousarray(np.einsum("vilm,vjlm->ijlv", product, self.zc))


class ByKind(ByLevel):
    """For complete variables: the products of Z'C are tabulated, so levels cost little."""

    def __init__(self, levels: ByLevel, first: Ints, kind: Ints) -> None:
        super().__init__(levels.zz[:, :, first], levels.zc, levels.cc, levels.n)
        self.kind = kind
        members = np.split(kind.argsort(kind="stable"), np.bincount(kind).cumsum()[:-1])
        zc_by_kind = (levels.zc[0][:, indices] for indices in members)
        table = np.stack([np.tensordot(zc, zc, (1, 1)) for zc in zc_by_kind])
        self._table: Floats = table.transpose(1, 3, 0, 2, 4).reshape(self.zz.size, self.cc.size)

    def absorbed(self, gain: Floats) -> Floats:
        """Return the sum over levels of ``C'Z gain Z'C``."""
        return (self._table.T @ gain.reshape(self.zz.size, -1)).reshape(*self.cc.shape[:2], -1)

    def explained(self, covariance: Floats) -> Floats:
        """Return each kind's sum of ``Z'C covariance C'Z``."""
        return (self._table @ covariance.reshape(self.cc.size, -1)).reshape(*self.zz.shape[:3], -1)


class OtherColumns:
    """C: the columns of all terms outside the joint one, and where each term's lie."""

    def __init__(self, basis: Floats, terms: Sequence[Term]) -> None:
        self.terms, self.n_fixed = terms, basis.shape[1]
        self.joint = JointTerm.cheapest(terms, self.n_fixed)
        self.eliminated = self.joint.as_term()
        self.places: dict[int, slice] = {}
        matrices, self.n_random = [], 0
        for index, term in enumerate(terms):
            if index not in self.joint.places:
                matrices.append(term.matrix())
                self.places[index] = slice(self.n_random, self.n_random + matrices[-1].shape[1])
                self.n_random = self.places[index].stop
        self.matrix = np.hstack([*matrices, basis])

    @cached_property
    def complete(self) -> ByLevel:
        """The sums over all samples."""
        levels = self.over(np.ones((1, len(self.matrix))))
        rounded = levels.zz.reshape(-1, len(levels.kind)).T.round(12)
        _, first, kind = np.unique(rounded, return_index=True, return_inverse=True, axis=0)
        if len(first) * rounded.shape[1] * levels.cc.size > _MOST_TABULATED:
            return levels
        return ByKind(levels, first, kind.ravel())

    def over(self, observed: Floats) -> ByLevel:
        """Return the sums over the samples that each row of `observed` marks."""
        return ByLevel.of(self.eliminated, self.matrix, observed)
