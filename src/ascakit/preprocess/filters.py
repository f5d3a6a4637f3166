"""Dropping poorly measured variables, by rules that never see which sample is in which group."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, as_names, counted, listing
from ascakit._groups import combine
from ascakit._result import noted
from ascakit._types import Bools, Floats
from ascakit.preprocess.batches import column_levels
from ascakit.preprocess.quality import FEWEST_FOR_RSD, detected, marked_rows, read_table, rsd
from ascakit.preprocess.transforms import log_of_base

# edgeR's defaults: of a group's samples beyond the tenth, 70% must pass.
_LEAST_TOTAL, _LARGE_GROUP, _SHARE_BEYOND = 15, 10, 0.7
_ROUNDING = 1e-9


def _check_limits(**limits: Any) -> None:
    for name, limit in limits.items():
        most = 1 if name == "min_detected" else np.inf
        is_number = isinstance(limit, Real) and not isinstance(limit, bool)
        if limit is not None and not (is_number and 0 < limit <= most):
            kind = "a share above 0 and at most 1" if most == 1 else "a positive number"
            raise InputError(f"{name} must be {kind}, not {limit!r}.")


def _smallest_group(table: pd.DataFrame, group: Any) -> int:
    levels = (column_levels(table, name)[0] for name in as_names(group))
    sizes = np.bincount(combine(levels, len(table)))
    return int(sizes[sizes > 0].min())


def _enough_reads(counts: Floats, samples: pd.Index, min_count: float, size: int) -> Bools:
    if not (counts >= 0).all():
        raise InputError("min_count needs counts, and the table has negative or missing values.")
    depth = counts.sum(axis=1)
    if not depth.all():
        raise InputError(f"The samples {listing(samples[depth == 0])} have no reads. Drop them.")
    needed = min(size, _LARGE_GROUP + _SHARE_BEYOND * (size - _LARGE_GROUP))
    passing = (counts * np.median(depth) >= min_count * depth[:, None]).sum(axis=0)
    return np.asarray((passing >= needed - _ROUNDING) & (counts.sum(axis=0) >= _LEAST_TOTAL))


def _above_blanks(study: Floats, blanks: Floats, ratio: float, size: int) -> Bools:
    background = np.nan_to_num(blanks).mean(axis=0)
    return np.asarray((np.nan_to_num(study) >= ratio * background).sum(axis=0) >= size / 2)


def _are_counts(values: Floats) -> bool:
    """Tell counts from peak areas, which may be whole numbers too but are never as low as 1."""
    return bool((values == 1).any() and not (values % 1 > 0).any())


def filter_variables(
    responses: Any,
    design: Any = None,
    *,
    group: str | Sequence[str] = (),
    min_count: float | None = None,
    min_detected: float | None = None,
    qc: Any = None,
    max_rsd: float | None = None,
    blank: Any = None,
    min_blank_ratio: float | None = None,
    log_base: float | None = None,
) -> pd.DataFrame:
    """Drop the variables that are too rare, too noisy in the QCs, or present in the blanks.

    Only the rules that are given apply. None of them sees which sample is in which group, so
    they cannot favour a variable whose groups differ by chance.

    Parameters
    ----------
    responses, design : table
        Matched as in :func:`ascakit.asca`. `design` is needed only for `group`.
    group : str or sequence of str, optional
        The design columns whose combinations are the groups. Only the size n of the smallest is
        used, so that a variable of one group alone can pass. By default n counts all samples.
        QCs and blanks never count.
    min_count : float, optional
        For counts, as edgeR's ``filterByExpr``, whose default is 10. Keep a variable with 15 reads
        in all that has, in n samples, the counts per million of `min_count` reads in the median
        library. If n is above 10, ``10 + 0.7 (n - 10)`` samples are enough.
    min_detected : float, optional
        Keep a variable that is neither missing nor zero in this share of n samples, such as 0.8.
    qc, blank : array of bool, optional
        Mark the pooled QC samples, and the blanks. A Series is matched as the design is.
    max_rsd : float, optional
        Keep a variable whose SD in the QCs is at most this percentage of its mean, such as 30.
        It must be detected in three QCs.
    min_blank_ratio : float, optional
        Keep a variable that is at least this many times its mean in the blanks, such as 3, in half
        of n samples. A missing value counts as zero.
    log_base : float, optional
        If the table holds logarithms, their base. The rules then apply to the intensities.

    Returns
    -------
    DataFrame
        All rows, and the columns that pass. Printed, it says how many failed each rule. In a table
        of intensities, zeros come back as NaN: they are peaks that were not found, and taken as
        measurements they give false discoveries. Counts keep their zeros.

    References
    ----------
    Bourgon, Gentleman & Huber (2010), PNAS 107:9546. Chen, Lun & Smyth (2016), F1000Research
    5:1438. Broadhurst et al. (2018), Metabolomics 14:72.

    Examples
    --------
    >>> import ascakit as ak
    >>> counts = {"a": [90, 80, 0, 0], "b": [3, 0, 1, 2], "c": [500, 480, 610, 590]}
    >>> design = {"strain": ["wt", "wt", "ko", "ko"]}
    >>> list(ak.preprocess.filter_variables(counts, design, min_count=10, group="strain"))
    ['a', 'c']
    """
    _check_limits(
        min_count=min_count,
        min_detected=min_detected,
        max_rsd=max_rsd,
        min_blank_ratio=min_blank_ratio,
    )
    if design is None and as_names(group):
        raise InputError("group names columns of a design. Pass that as the second argument.")
    data, table = read_table(responses, design)
    is_qc = marked_rows("qc", qc, data.samples, responses)
    is_blank = marked_rows("blank", blank, data.samples, responses)
    if not (in_study := ~is_qc & ~is_blank).any():
        raise InputError("Every sample is marked as a QC or a blank.")
    values, size = data.values, _smallest_group(table[in_study], group)
    if log_base is not None:
        values = np.exp(values * log_of_base("log_base", log_base))
    study, passes = values[in_study], {}
    if min_count is not None:
        passes["low counts"] = _enough_reads(study, data.samples[in_study], min_count, size)
    if min_detected is not None:
        seen = (~np.isnan(detected(study))).sum(axis=0)
        passes["rare detection"] = seen >= min_detected * size - _ROUNDING
    if max_rsd is not None:
        if is_qc.sum() < FEWEST_FOR_RSD:
            raise InputError("max_rsd needs three QC samples or more, marked by qc=.")
        passes["their RSD in the QCs"] = rsd(detected(values[is_qc])) <= max_rsd
    if min_blank_ratio is not None:
        if not is_blank.any():
            raise InputError("min_blank_ratio needs blanks, marked by blank=.")
        passes["the blanks"] = _above_blanks(study, values[is_blank], min_blank_ratio, size)
    if not passes:
        raise InputError("Give a rule: min_count, min_detected, max_rsd or min_blank_ratio.")
    keep = np.logical_and.reduce(list(passes.values()))
    failures = ", ".join(f"{(~passed).sum():,} for {rule}" for rule, passed in passes.items())
    note = f"Kept {keep.sum():,} of {counted(len(keep), 'variable')}. Failed: {failures}."
    if not keep.any():
        raise InputError(f"{note} Loosen the limits; max_rsd is in percent.")
    kept, of_intensities = data.values[:, keep], min_count is None and log_base is None
    if of_intensities and (n_zeros := int((kept == 0).sum())) and not _are_counts(values):
        kept = detected(kept)
        note += f' Made missing: {counted(n_zeros, "zero")}. Give asca missing="censored".'
    return noted(pd.DataFrame(kept, data.samples, data.variables[keep]), note)
