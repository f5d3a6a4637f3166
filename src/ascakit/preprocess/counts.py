"""Steps for read counts: TMM normalisation, and log counts per million."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, listing
from ascakit._types import Bools, Floats
from ascakit.design import Design
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.step import Step

# What Robinson & Oshlack (2010) trim from each end, by log ratio and by mean log abundance.
_TRIM_M, _TRIM_A = 0.3, 0.05
MILLION = 1e6


def _untrimmed(values: Floats, share: float) -> Bools:
    """Mark the values whose rank, with ties averaged, is outside both trimmed ends."""
    cut, kept = int(len(values) * share), np.ones(len(values), dtype=bool)
    for signed in values, -values:
        edge = np.partition(signed, cut)[cut]
        above, tied = signed > edge, signed == edge
        mean_rank = len(values) - above.sum() - (tied.sum() - 1) / 2
        kept &= above | (tied & (mean_rank > cut))
    return kept


def _log2_factor(counts: Floats, reference: Floats) -> float:
    """Return the trimmed mean of M, weighted by its inverse binomial variance."""
    total, reference_total, both = counts.sum(), reference.sum(), (counts > 0) & (reference > 0)
    if not both.any():
        return 0.0
    own, other = counts[both] / total, reference[both] / reference_total
    M, A = np.log2(own / other), (np.log2(own) + np.log2(other)) / 2
    kept = _untrimmed(M, _TRIM_M) & _untrimmed(A, _TRIM_A)
    variances = (1 / own[kept] - 1) / total + (1 / other[kept] - 1) / reference_total
    return float(np.average(M[kept], weights=1 / variances)) if variances.any() else 0.0


@dataclass(frozen=True, eq=False)
class Libraries:
    """The reference sample of TMM, and the training samples' counts and log2 factors."""

    reference: Floats
    counts: Floats
    log2_factors: Floats

    @classmethod
    def of(cls, counts: Floats) -> "Libraries":
        """Choose the sample whose upper quartile is most typical; of sparse ones, the fullest."""
        quartiles = np.quantile(counts[:, counts.any(axis=0)], 0.75, axis=1) / counts.sum(axis=1)
        typical = -np.abs(quartiles - quartiles.mean())
        reference = counts[np.argmax(typical if np.median(quartiles) else np.sqrt(counts).sum(1))]
        return cls(reference, counts, np.array([_log2_factor(row, reference) for row in counts]))

    def sizes(self, counts: Floats) -> Floats:
        """Return effective library sizes. The training samples' factors multiply to 1."""
        logs = self.log2_factors
        if not np.array_equal(counts, self.counts):
            logs = np.array([_log2_factor(row, self.reference) for row in counts])
        return np.asarray(counts.sum(axis=1) * np.exp2(logs - self.log2_factors.mean()))


@dataclass(frozen=True)
class _OfCounts(Step):
    takes_gaps = False

    def block(self, responses: Responses) -> Responses:
        """Take its variables, which must be counts."""
        block = super().block(responses)
        cure = "It takes raw counts. Are they logarithms already?"
        self.refuse(block, block.values < 0, "cannot take negative values", cure)
        if len(empty := np.flatnonzero(~block.values.any(axis=1))):
            raise InputError(
                f"The samples {listing(block.samples[empty])} have no counts. Drop them."
            )
        return block


@dataclass(frozen=True)
class TMM(_OfCounts):
    """Normalise counts by the trimmed mean of M-values, as edgeR does: ``"tmm"``.

    The result is in counts per million of the effective library size. Before :class:`LogCPM`, it
    only gives that step its library sizes.

    Parameters
    ----------
    variables : list of labels, optional
        The only columns that it applies to. The default is all.

    References
    ----------
    Robinson & Oshlack (2010), Genome Biol. 11:R25.
    """

    wording = "TMM-normalised"

    def learn(self, block: Responses, design: Design) -> Libraries:
        """Choose the reference sample."""
        return Libraries.of(block.values)

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the counts per million."""
        return np.asarray(block.values * (MILLION / learned.sizes(block.values))[:, None])


@dataclass(frozen=True)
class LogCPM(_OfCounts):
    """Take ``log2(1e6 (count + 0.5) / (library size + 1))``, as voom does: ``"logcpm"``.

    Parameters
    ----------
    tmm : bool
        Use the effective library sizes of :class:`TMM`. ``["tmm", "logcpm"]`` stands for this.
    variables : list of labels, optional
        The only columns that it applies to. The default is all.

    References
    ----------
    Law, Chen, Shi & Smyth (2014), Genome Biol. 15:R29.
    """

    tmm: bool = False
    log2_per_unit = 1.0

    def _words(self) -> str:
        return f"{'TMM-normalised ' * self.tmm}log2 counts per million"

    def learn(self, block: Responses, design: Design) -> Libraries | None:
        """Choose the reference sample of TMM."""
        return Libraries.of(block.values) if self.tmm else None

    def log2_millions(self, counts: Floats, learned: Libraries | None) -> Floats:
        """Return what is subtracted from each sample's log2 counts, as a column."""
        sizes = counts.sum(axis=1) if learned is None else learned.sizes(counts)
        return np.asarray(np.log2((sizes + 1) / MILLION)[:, None])

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the log2 counts per million."""
        return np.asarray(np.log2(block.values + 0.5) - self.log2_millions(block.values, learned))

    def inverse(self, values: Floats, learned: Any) -> Floats:
        """Return counts per million."""
        return np.asarray(np.exp2(values))


def with_tmm_joined(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """Hand TMM to a `LogCPM` that follows it, whose half a count must be added to raw counts."""
    joined: list[Step] = []
    for step in steps:
        if isinstance(step, LogCPM) and joined[-1:] == [TMM(variables=step.variables)]:
            joined[-1] = LogCPM(True, variables=step.variables)
        else:
            joined.append(step)
    return tuple(joined)
