"""A design described in tables and sentences."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import counted, listing
from ascakit._groups import constant_within, first_rows
from ascakit._types import Ints
from ascakit.design.contrasts import Contrast
from ascakit.design.ems import ErrorTerm
from ascakit.design.expressions import factor_argument
from ascakit.design.formula import quoted
from ascakit.design.terms import Term, Variables, find_parents, level_codes
from ascakit.design.variables import Variable

_MOST_LISTED_CELLS = 100_000

OVERLAP_NOTE = (
    "Under imbalance or reference coding, simultaneous sums of squares overlap, and f can be far "
    "above 1 in pure noise. Judge a term by its test, or use ss_type=3."
)
SEQUENTIAL_NOTE = (
    "Type I effects are projections, so reference coding changes only the coefficients. For "
    "effects that are zero at the reference level, use ss_type=3."
)


def levels_of(factor: Variable) -> pd.Index:
    """Return a factor's levels in their order. A tuple is one label, and makes no MultiIndex."""
    levels: pd.Index = pd.Index(factor.levels, name=factor.name, tupleize_cols=False)
    return levels


def sample_labels(factor: Variable) -> pd.Categorical:
    """Return each sample's level, with the levels in their order."""
    return pd.Categorical.from_codes(factor.codes, categories=levels_of(factor).rename(None))


def level_index(factors: list[Variable], rows: Ints) -> pd.Index:
    """Label some rows by their levels."""
    labels = [levels_of(f)[f.codes[rows]] for f in factors]
    return labels[0] if len(labels) == 1 else pd.MultiIndex.from_arrays(labels)


def joined_labels(combinations: Iterable[tuple[Any, ...]], separator: str) -> list[str]:
    """Name combinations of levels. They are quoted if two would otherwise share a name."""
    every = list(combinations)
    names = [separator.join(map(str, levels)) for levels in every]
    if len(set(names)) == len(set(every)):
        return names
    return [separator.join(repr(str(level)) for level in levels) for levels in every]


def unit_labels(factors: list[Variable]) -> pd.Index:
    """Name each sample's combination of levels; by one factor, if the others follow from it."""
    finest = max(factors, key=lambda factor: len(factor.levels))
    rows = np.arange(len(finest.codes))
    if all(constant_within(factor.codes, finest.codes) for factor in factors):
        return level_index([finest], rows)
    return pd.Index(joined_labels(level_index(factors, rows), ", "))


def sorted_level_rows(factors: list[Variable]) -> Ints:
    """Return one row for each combination of levels that occurs, in the levels' order."""
    by_name = {factor.name: factor for factor in factors}
    rows = first_rows(level_codes(tuple(by_name), by_name))
    return rows[np.lexsort([factor.codes[rows] for factor in reversed(factors)])]


def cell_counts(factors: list[Variable]) -> pd.Series:
    """Count the samples in each combination of levels, with the empty ones unless too many."""
    table = pd.DataFrame({factor.name: sample_labels(factor) for factor in factors})
    possible = np.prod([float(len(factor.levels)) for factor in factors])
    grouped = table.groupby(list(table), observed=bool(possible > _MOST_LISTED_CELLS))
    return grouped.size().rename("samples")


def crossed_factors(terms: tuple[Term, ...], variables: Variables) -> list[Variable]:
    """Return the factors that make the cells: fixed and not nested, if there are any such."""
    for chosen in ([t for t in terms if not (t.random or t.nested)], terms):
        if names := dict.fromkeys(name for term in chosen for name in term.factors):
            return [variables[name] for name in names]
    return []


def variable_table(
    terms: tuple[Term, ...], variables: Variables, contrasts: Mapping[str, Contrast]
) -> pd.DataFrame:
    """Say how each column was read."""
    parents = find_parents(variables)
    rows = {}
    for name, variable in variables.items():
        if not variable.is_factor:
            rows[name] = ["covariate", variable.reason, 0, "", "centred", ""]
            continue
        term = min((t for t in terms if name in t.factors), key=lambda t: len(t.variables))
        outer = parents[name] or (term.within if name not in term.within else ())
        contrast = contrasts[name]
        coding = contrast.kind
        if coding == "reference":
            coding = "sum" if term.random or term.nested else f"reference ({contrast.reference})"
        rows[name] = [
            "random factor" if term.random else "fixed factor",
            variable.reason,
            len(variable.levels),
            listing(variable.levels, 4),
            coding,
            ", ".join(outer),
        ]
    columns = ["read_as", "because", "n_levels", "levels", "coding", "nested_in"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns)


def reading(table: pd.DataFrame) -> str:
    """Put the table of variables in a sentence."""
    readings = (
        f"{row.Index!s}: {row.read_as!s}"
        + (f", {row.n_levels!s} levels" if row.n_levels else "")
        + (f" within {row.nested_in!s}" if row.nested_in else "")
        + (f", {row.coding!s} coding" if row.n_levels and row.coding != "sum" else "")
        for row in table.itertuples()
    )
    return "; ".join(readings) + "."


def crossing_notes(terms: tuple[Term, ...], variables: Variables) -> Iterator[str]:
    """Point out random factors whose labels recur across groups: they may be meant as nested."""
    fixed = [
        t.factors[0] for t in terms if not t.random and len(t.factors) == len(t.variables) == 1
    ]
    parents = find_parents(variables)
    for term in terms:
        if term.random and len(term.variables) == 1:
            name = term.factors[0]
            groups = [other for other in fixed if other not in parents[name]]
            # A formula that nests units in this factor, as block/plot does, means it as written.
            has_units = any(other.nested and term.name in other.contains for other in terms)
            if groups and not (parents[name] or has_units):
                unit = quoted(name)
                spellings = [f"(1|{quoted(group)}:{unit})" for group in groups]
                yield (
                    f"The labels of {name} recur across {' and '.join(groups)}, so {name} is read "
                    f"as crossed: one label is one {name} throughout. If the labels restart in "
                    f"each group, it is nested: write {' or '.join(spellings)}, or use a slash, "
                    f"as in {quoted(groups[0])}/{unit}."
                )


def case_notes(variables: Variables) -> Iterator[str]:
    """Say which column a name found, if the two are spelled differently."""
    for name, variable in variables.items():
        if variable.column is not None and variable.column not in (name, factor_argument(name)):
            yield f"{name} is read from the column {variable.column!r}."


def balance_note(counts: pd.Series, balanced: bool) -> str:
    """Say in a sentence how evenly the samples fill the cells."""
    cells, least, most = counted(len(counts), "cell"), int(counts.min()), int(counts.max())
    if least < most:
        empty = f", {int((counts == 0).sum()):,} of them empty" if least == 0 else ""
        # A Latin square leaves most cells empty, and is balanced for its main effects.
        state = "balanced for this formula" if balanced else "unbalanced"
        return f"{state}: {cells} of {least} to {counted(most, 'sample')}{empty}"
    even = f"{cells} of {counted(most, 'sample')} each"
    if balanced:
        return f"balanced: {even}"
    return f"unbalanced: {even}, but covariates or other terms are not spread evenly over them"


def printed_variables(table: pd.DataFrame) -> pd.DataFrame:
    """Blank what does not apply in the table of variables, and leave out empty columns."""
    table = table.assign(n_levels=[count or "" for count in table["n_levels"]])
    return table.loc[:, (table != "").any()].rename(columns=lambda name: name.replace("_", " "))


def printed_ems(
    ems: pd.DataFrame,
    df: Mapping[str, int],
    fixed: Mapping[str, list[str]],
    error_terms: Mapping[str, ErrorTerm],
) -> pd.DataFrame:
    """Lay out the expected mean squares as textbooks do, with the F test that follows."""
    columns = {
        "df": pd.Series(df),
        **{f"var({name})": ems[name].where(ems[name] != 0) for name in ems.columns},
        "fixed part": pd.Series(
            {n: f"+ Q({', '.join(q)})" for n, q in fixed.items() if q}, dtype=object
        ),
        "tested against": pd.Series({name: str(error) for name, error in error_terms.items()}),
    }
    return pd.DataFrame(columns, index=list(df))


def averaging_notes(terms: tuple[Term, ...], variables: Variables) -> Iterator[str]:
    """Point out a factor whose levels hold different ones of another, which has no main effect."""
    parents = find_parents(variables)
    for term in terms:
        inner = [name for name in term.factors if name not in term.within]
        if term.random or not term.within or len(inner) != 1 or parents[inner[0]]:
            continue
        outer = level_codes(term.within, variables)
        n_inner_levels = np.bincount(outer[first_rows(level_codes(term.factors, variables))])
        if n_inner_levels.min() < len(variables[inner[0]].levels):
            name = ":".join(term.within)
            yield (
                f"The levels of {name} have different levels of {inner[0]}, and each is averaged "
                f"over its own. So an effect of {inner[0]} shows as one of {name} too."
            )
