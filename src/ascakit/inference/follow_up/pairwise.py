"""Which levels of a term differ."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_choice, check_share, counted
from ascakit._progress import Progress, ProgressOption
from ascakit._result import MOST_ROWS, Result, Section
from ascakit._tolerances import SAME_VALUE
from ascakit._types import Floats, Seed
from ascakit.factorize.effect_model import EffectModel, check_model
from ascakit.inference.follow_up.adjustment import ADJUSTMENTS, adjusted
from ascakit.inference.follow_up.anova import variable_fits, variable_position
from ascakit.inference.follow_up.component_pairs import ComponentPair, component_pairs
from ascakit.inference.follow_up.contrasts import Estimates
from ascakit.inference.follow_up.pair_tests import DETAILS, pair_distances, permutation_tests
from ascakit.inference.follow_up.pairs import Pairs
from ascakit.inference.follow_up.studentized_range import range_quantile, range_tail
from ascakit.inference.permanova import Permanova
from ascakit.inference.resampling.choice import METHODS, read_blocks
from ascakit.inference.resampling.corrections.scaling import VARIANCE_CAUTION, WEIGHTED
from ascakit.inference.resampling.engine import Resampling, p_value
from ascakit.inference.resampling.terms import FitUnderTest

_CLASSICAL = {"lsd": "Least significant differences", "hsd": "Honest significant differences"}
_METHODS = ("permutation", *_CLASSICAL, *METHODS)
_MORE_DRAWS = "more n_permutations"
_PAIRS_AT_ONCE = 64
# A pair's own design numbers the columns of a covariate, as in "x[0] and x[1]".
_COLUMN_NUMBERS = re.compile(r"\[0\]( and [^\[]+\[[1-9]\d*\])*")


def _not_estimable(table: pd.DataFrame) -> pd.Series:
    return table["distance" if "distance" in table else "difference"].isna()


@dataclass(frozen=True, eq=False, repr=False)
class Pairwise(Result):
    """Comparisons of the levels of a term, two at a time. :func:`pairwise` makes one.

    Attributes
    ----------
    table : DataFrame
        A row for each pair: its level of each factor in `by`, ``level_1``, ``level_2``,
        ``p_value`` and ``p_adjusted``. Permutation tests add the ``distance`` between the two
        means, and what was done. LSD and HSD add the ``difference``, level 1 minus level 2, with
        its ``standard_error``, ``df``, ``t``, ``low`` and ``high``. Where draws are used,
        ``p_minimum`` is the smallest p-value that they allow, and ``at_minimum`` marks it.
        A pair whose difference is not estimable, as over an empty cell, has NaN.
    term, method : str
    by : tuple of str
    on : str
        What the levels are compared on.
    confidence : float
        Of the intervals.
    seed : int or None
        Passing it as ``rng`` repeats the draws.
    """

    table: pd.DataFrame
    term: str
    method: str
    by: tuple[str, ...]
    on: str
    confidence: float
    seed: int | None
    _notes: tuple[str, ...]
    _reading: str

    @property
    def title(self) -> str:
        """What was compared."""
        return self.term + (f" within {' and '.join(self.by)}" if self.by else "")

    def _sections(self) -> Iterator[Section]:
        table = self.table
        name = _CLASSICAL.get(self.method, "Pairwise permutation tests")
        yield f"{name}: {self.title}, on {self.on}"
        yield self._reading
        p, alpha = table["p_adjusted"], 1 - self.confidence
        differ, tested = int((p <= alpha + SAME_VALUE).sum()), counted(p.count(), "pair")
        yield f"Significant at p_adjusted <= {alpha:.3g}: {differ:,} of {tested}."
        if len(table) > MOST_ROWS:
            table = table.sort_values(["p_adjusted", "p_value"])
            yield "The smallest p-values come first."
        n_labels = len(self.by) + 2  # by position, as a factor may be named "t" or "df"
        shown = table.iloc[:, n_labels:].set_axis(
            pd.MultiIndex.from_frame(table.iloc[:, :n_labels].map(str))
        )
        yield shown.drop(columns=[*DETAILS, "t"], errors="ignore")
        yield from self._notes
        if "scheme" in table:
            schemes = table["scheme"][table["p_value"].notna()].value_counts()
            for scheme, count in schemes.items():
                yield f"{counted(count, 'pair')}: {_COLUMN_NUMBERS.sub('', str(scheme))}."
        if "at_minimum" in table and table["at_minimum"].any():
            yield "at_minimum: no smaller p-value was possible with these samples and draws."
        if "corrections" in table and table["corrections"].str.contains(WEIGHTED).any():
            yield VARIANCE_CAUTION
        if untested := int((table["p_value"].isna() & ~_not_estimable(table)).sum()):
            yield f"{counted(untested, 'pair')} had no replicates to be tested against."
        if self.seed is not None:
            yield f"Repeat with rng={self.seed}."


@dataclass(frozen=True)
class _Options:
    method: str
    adjust: str | None
    confidence: float
    resampling: Resampling

    @property
    def adjustment(self) -> str:
        return f"P-values are adjusted over the whole table by {ADJUSTMENTS[self.adjust]}."


# The table's columns, what the levels were compared on, and notes.
_Comparisons = tuple[dict[str, Any], str, tuple[str, ...]]


def _permutation_tests(
    model: EffectModel | Permanova, pairs: Pairs, blocks: Any, options: _Options
) -> pd.DataFrame:
    strata, method = read_blocks(model.design, blocks), options.method
    if isinstance(model, Permanova):
        fit = FitUnderTest(model.design, model.decomposition)
        strata = model.blocks if blocks is None else strata
    else:
        compared = (n for n, t in model.design.terms.items() if t.variables <= {*pairs.factors})
        fit = FitUnderTest.of(model, compared, margins=not pairs.by)
    return permutation_tests(
        fit, pairs, method if method in METHODS else "auto", strata, options.resampling
    )


def _out_of_reach(floors: Floats, confidence: float, cure: str) -> Iterator[str]:
    """Say so if even the smallest possible adjusted p-values are too large to show a difference."""
    if (best := pd.Series(floors).min()) > 1 - confidence + SAME_VALUE:
        yield f"No adjusted p-value could be below {best:.2g}: that needs {cure}."


def _by_permutation(
    model: EffectModel | Permanova, pairs: Pairs, blocks: Any, options: _Options
) -> _Comparisons:
    tests = _permutation_tests(model, pairs, blocks, options)
    plain = model if isinstance(model, Permanova) else model.least_squares
    distances, lacking = pair_distances(plain.design, plain.decomposition, pairs)
    p = tests["p_value"].mask(np.isnan(distances)).to_numpy()
    columns = {
        "distance": distances,
        "p_value": p,
        "p_adjusted": adjusted(p, options.adjust),
        "at_minimum": p <= tests["p_minimum"].to_numpy(),
    } | dict(tests.drop(columns="p_value").astype({"n_permutations": "Int64"}))
    cure = "method='robust', or more samples" if tests["exact"].all() else _MORE_DRAWS
    floors = adjusted(tests["p_minimum"].to_numpy(), options.adjust)
    notes = [options.adjustment, *_out_of_reach(floors, options.confidence, cure)]
    if lacking.any():
        notes.append(
            f"A pair leaves out up to {counted(lacking.max(), 'variable')} with no values in a "
            "level or cell that its difference needs."
        )
    if isinstance(model, Permanova):
        return columns, model.distances, tuple(notes)
    return columns, counted(len(model.variables), "variable"), (*notes, *model.test_notes)


def _tukey(estimates: Estimates, pairs: Pairs, confidence: float) -> tuple[Floats, Floats]:
    """Return Tukey-Kramer p-values and critical t values, from the range ``q = sqrt(2) |t|``."""
    sizes = np.maximum(np.bincount(pairs.family), 2)[pairs.family[pairs.first]]
    p, critical = np.empty((2, len(pairs)))
    for size in np.unique(sizes).tolist():
        members = sizes == size
        q = np.sqrt(2) * np.abs(estimates.t[members])
        p[members] = range_tail(q, size, estimates.df[members])
        critical[members] = range_quantile(confidence, size, estimates.df[members]) / np.sqrt(2)
    return np.maximum(p, estimates.p_value), critical


def _on_variable(
    model: EffectModel, pairs: Pairs, variable: Any, options: _Options
) -> _Comparisons:
    column = variable_position(model.variables, variable)
    fits = variable_fits(model, np.array([column]))
    each_level = np.eye(len(pairs.levels))
    estimates = fits.estimate(pairs.levels, each_level, pairs.differences)[:, 0]
    p, percent = estimates.p_value, f"{100 * options.confidence:g}%"
    if options.method == "hsd":
        p_adjusted, critical = _tukey(estimates, pairs, options.confidence)
        family = f" within each level of {' and '.join(pairs.by)}" if pairs.by else ""
        note = f"Adjusted p-values and {percent} intervals are Tukey's, for all pairs{family}."
    else:
        p_adjusted, critical = adjusted(p, options.adjust), estimates.critical(options.confidence)
        note = f"{options.adjustment} Each {percent} interval holds on its own."
    columns = estimates.columns("difference", critical) | {"p_value": p, "p_adjusted": p_adjusted}
    return columns, str(model.variables[column]), (note, f"The data were {model.pipeline}.")


def _critical(null: Floats, alpha: float) -> float:
    """Return the value that a statistic must exceed for a p-value of at most `alpha`."""
    allowed = int(alpha * (len(null) + 1) + 1e-9)
    return float(np.sort(null)[-allowed]) if allowed else np.inf


def _heteroscedastic_floor(model: EffectModel, pairs: Pairs, options: _Options) -> Floats:
    """Return the permutation test's p-values, but zero where it ran out of arrangements.

    With many variables, a level of larger variance attracts the component, which rotations miss.
    """
    tests = _permutation_tests(model, pairs, None, options)
    exhausted = tests["exact"] & (tests["p_value"] <= tests["p_minimum"])
    return tests["p_value"].mask(exhausted, 0).to_numpy(dtype=float)


def _rotation_tests(
    tests: Iterator[ComponentPair], alpha: float, resampling: Resampling
) -> Iterator[list[float]]:
    """Yield each pair's difference, standard error, df, p-value and critical t, a few at a time."""
    while batch := list(islice(tests, _PAIRS_AT_ONCE)):
        for test, null in zip(batch, resampling.run([t.statistic for t in batch]), strict=True):
            p = float(p_value(test.statistic.observed, null))
            yield [test.difference, test.standard_error, test.df, p, _critical(null, alpha)]


def _on_component(
    model: EffectModel, term: str, pairs: Pairs, choice: Any, options: _Options
) -> _Comparisons:
    tests, name = component_pairs(model, term, pairs, choice, options.resampling)
    simultaneous = options.method == "hsd"
    adjust = "bonferroni" if simultaneous else options.adjust
    alpha = (1 - options.confidence) / (len(pairs) if simultaneous else 1)
    count = options.resampling.n_permutations
    p_minimum = 1 / (count + 1)
    if simultaneous and len(pairs) > count:
        raise InputError(
            f"With {len(pairs):,} pairs and {counted(count, 'rotation')}, every "
            "adjusted p-value on a component would be 1. Use variable= in place of component=, "
            f"or n_permutations={int(np.ceil(1 / alpha))}."
        )
    rows, tested = np.full((len(pairs), 5), np.nan), np.flatnonzero(pairs.estimable)
    with Progress(len(tested), "Pairs", options.resampling.progress) as bar:
        for pair, row in zip(
            tested, _rotation_tests(tests, alpha, options.resampling.quiet), strict=True
        ):
            rows[pair] = row
            bar.advance()
    *estimates, p, critical = rows.T
    differences = Estimates(*estimates)
    p = np.fmax(p, _heteroscedastic_floor(model, pairs, options))
    # An interval reaches zero whenever its p-value is too large.
    critical_floor = np.where(p > alpha + SAME_VALUE, np.abs(differences.t) * (1 + SAME_VALUE), 0)
    floors = np.where(pairs.estimable, p_minimum, np.nan)
    columns = differences.columns("difference", np.maximum(critical, critical_floor)) | {
        "p_value": p,
        "p_adjusted": adjusted(p, adjust),
        "at_minimum": p <= p_minimum,
        "p_minimum": floors,
    }
    notes = (
        f"The p-values come from {count:,} rotations that refit the component. "
        "None is below the permutation test's, unless that is at its minimum. "
        "low and high are the difference, less and plus the least significant one.",
        "Both allow for all pairs, by Bonferroni's method." if simultaneous else options.adjustment,
        *_out_of_reach(adjusted(floors, adjust), options.confidence, _MORE_DRAWS),
    )
    return columns, name, notes


def _check_combination(
    method: str, arguments: dict[str, Any], adjust: Any, model: EffectModel | Permanova
) -> None:
    named = [name for name in ("variable", "component") if arguments[name] is not None]
    if isinstance(model, Permanova):
        if named or method in _CLASSICAL:
            raise InputError(
                "An LSD or HSD needs variables, and distances have none. Leave out method=, "
                "variable= and component=."
            )
        return
    if method not in _CLASSICAL and named:
        raise InputError(
            f"{named[0]}= needs method='lsd' or 'hsd'; the permutation test uses all variables."
        )
    if method not in _CLASSICAL:
        return
    if len(named) == 2 or (not named and len(model.variables) > 1):
        raise InputError(f"method={method!r} takes either variable= or component=. Give one.")
    if arguments["blocks"] is not None:
        raise InputError(
            f"method={method!r} shuffles nothing, so it takes no blocks=. Put them in the formula."
        )
    if method == "hsd" and adjust != "holm":
        raise InputError("method='hsd' has its own adjustment. Leave out adjust=, or use 'lsd'.")


def pairwise(
    model: EffectModel | Permanova,
    term: str,
    by: str | Sequence[str] | None = None,
    method: str = "permutation",
    *,
    variable: Any = None,
    component: int | str | None = None,
    adjust: str | None = "holm",
    confidence: float = 0.95,
    n_permutations: int = 9999,
    blocks: Any = None,
    rng: Seed = None,
    progress: ProgressOption = "auto",
) -> Pairwise:
    """Compare the marginal means of a term's levels, two at a time.

    Parameters
    ----------
    model : EffectModel or Permanova
        The blocks of a result of :func:`ascakit.permanova` are the default. A mixed model's LSD and
        HSD are those of each variable's own fit, and its permutation tests are by least squares.
    term : str
        A fixed factor, or an interaction, whose cells are then compared.
    by : str or sequence of str, optional
        Other fixed factors. The term's levels are compared within each of their levels.
    method : str
        ``"permutation"`` tests all variables together, as :func:`permutation_test` does by default:
        it moves whole subjects or stays within them, and adjusts for the other terms. So does
        ``"auto"``, and any other `method` of :func:`permutation_test` is used for every pair.
        ``"lsd"`` (Fisher) and ``"hsd"`` (Tukey) work on one variable or component, and assume
        normal errors of equal variance.
    variable : label, optional
        The variable for LSD or HSD, in the units of the preprocessed data.
    component : int or str, optional
        Or a component of the term's effect, such as 1 or ``"PC1"``. With `by`, the effect includes
        the term's interactions with it.
    adjust : {"holm", "bonferroni", "fdr_bh", "fdr_by", None}
        How p-values are adjusted over the whole table. HSD has its own adjustment.
    confidence : float
        Of the intervals: each on its own for LSD, all together for HSD.
    n_permutations : int
        The random draws for each pair. If no more arrangements exist, all are used instead.
    blocks : str, sequence of str or array, optional
        Design columns, or a label for each sample. No unit is moved out of its block.
    rng : int or Generator, optional
    progress : {"auto", True, False}

    Returns
    -------
    Pairwise

    See Also
    --------
    permutation_test : Whether a term has any effect.
    mean_intervals : The marginal means that are compared.
    anova : F-tests and planned contrasts for each variable.

    Notes
    -----
    A component is chosen to separate the levels, so Student's t on its scores would find
    differences in pure noise. Each pair's t is therefore compared with random rotations that
    estimate the component again. To allow for unequal variances, the permutation test must agree,
    as far as the pair's arrangements let it. HSD then adjusts by Bonferroni's method. The null
    hypothesis is that the two levels have the same mean in every variable. This test is the
    library's own construction.

    References
    ----------
    Kramer (1956), Biometrics 12:307. Langsrud (2005), Stat. Comput. 15:53.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> table = ak.pairwise(model, "genotype", by="diet", rng=0).table
    >>> table[["diet", "level_1", "level_2"]].shape
    (5, 3)
    """
    if not isinstance(model, Permanova):
        check_model("pairwise", model)
    check_choice("method", method, _METHODS)
    check_choice("adjust", adjust, ADJUSTMENTS)
    arguments = {"variable": variable, "component": component, "blocks": blocks}
    _check_combination(method, arguments, adjust, model)
    confidence = check_share("confidence", confidence)
    options = _Options(method, adjust, confidence, Resampling.of(n_permutations, rng, progress))
    design, untestable = model.design, {}
    if isinstance(model, EffectModel):
        design = design if method in _CLASSICAL else model.least_squares.design
        # Groups with equal baselines can still differ within each time.
        untestable = {} if by and not model.pipeline.centrings else model._untestable
    pairs, name = Pairs.of(design, term, by), " + ".join(design.resolve(term))
    if name in untestable:
        raise InputError(untestable[name])
    if method not in _CLASSICAL or isinstance(model, Permanova):
        columns, on, notes = _by_permutation(model, pairs, blocks, options)
    elif component is None:
        columns, on, notes = _on_variable(model, pairs, variable, options)
    else:
        columns, on, notes = _on_component(model, term, pairs, component, options)
    table = pd.concat([pairs.labels(), pd.DataFrame(columns)], axis=1)
    not_estimable = _not_estimable(table).to_numpy()
    if not_estimable.any():
        why = pairs.means.note(~pairs.estimable, not_estimable)
        notes = (why.replace("NaN", "A blank pair"), *notes)
    if table["p_value"].isna().all() and not not_estimable.all():
        raise InputError(
            f"No error degrees of freedom remain to compare the levels of {name!r}, or no one set "
            "of units replicates them. Add replicates, or leave the highest interaction out of the "
            "formula."
        )
    seed = options.resampling.seed if "p_minimum" in columns else None
    return Pairwise(
        table, name, method, pairs.by, on, confidence, seed, notes, _reading=model.design.reading
    )
