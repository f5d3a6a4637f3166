"""Why the row labels of the responses (y) and the design (x) differ, and how to match them.

Each repair is tried on the tables before it is advised, and the next starts from its result.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product, takewhile
from typing import Any, Self, TypeAlias

import pandas as pd

from ascakit._checks import counted, listing

_SPELLINGS: dict[str, Callable[[Any], Any]] = {
    "str(name).strip()": lambda name: str(name).strip(),
    "str(name).strip().upper()": lambda name: str(name).strip().upper(),
    "float(name)": float,
    "''.join(filter(str.isalnum, str(name)))": lambda name: "".join(filter(str.isalnum, str(name))),
}
_MOST_COLUMNS_SEARCHED = 100
_LABELS_TRIED = 20


def numbered(labels: pd.Index) -> bool:
    """Tell whether labels are those that pandas gives to a table without any: 0, 1, 2 and so on."""
    unnamed = labels.name is None and labels.dtype.kind in "iu"
    return unnamed and labels.equals(pd.RangeIndex(len(labels)))


def _loose(labels: Any) -> set[str]:
    """Spell labels so that 001, 1 and 1.0, or S1 and s1, agree."""
    return {str(label).strip().casefold().removesuffix(".0").lstrip("0") for label in labels}


def _holds_most(labels: Any, wanted: pd.Index) -> bool:
    return 2 * len(_loose(labels) & _loose(wanted)) > min(len(labels), len(wanted))


@dataclass(frozen=True, eq=False)
class Tables:
    """Responses and their design. The responses are `square` if they are distances."""

    responses: pd.DataFrame
    design: pd.DataFrame
    square: bool = False

    @property
    def sides(self) -> list[tuple[str, pd.DataFrame, pd.Index]]:
        """Each table's name, the table, and the other one's row labels."""
        return [
            ("design", self.design, self.responses.index),
            ("responses", self.responses, self.design.index),
        ]

    @property
    def n_shared(self) -> int:
        """The number of labels that both have."""
        return len(set(self.responses.index) & set(self.design.index))

    @property
    def matched(self) -> bool:
        """Whether each label stands once in both."""
        return self.n_shared == len(self.responses) == len(self.design)

    @property
    def shapes(self) -> str:
        """The start of a sentence with both sizes."""
        responses, design = (f"{len(t):,} x {t.shape[1]:,}" for t in (self.responses, self.design))
        return f"The responses are {responses} and the design is {design}"

    def changed(self, name: str, table: pd.DataFrame) -> Self:
        """Replace one table."""
        return replace(self, **{name: table})  # type: ignore[arg-type]

    def renaming(self, name: str, spelling: str) -> str:
        """Write the call that renames one table's samples."""
        axes = ("index", "columns") if self.square and name == "responses" else ("index",)
        return f"{name}.rename({', '.join(f'{axis}=lambda name: {spelling}' for axis in axes)})"


Repair: TypeAlias = tuple[str, Tables] | None


def transposition(table: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    """Return the call that brings samples from the columns to the rows, and its result."""
    if numbered(table.index) and table.shape[1] > 1 and table.iloc[:, 0].dtype.kind == "O":
        first = table.columns[0]
        if pd.to_numeric(table.iloc[:, 0], errors="coerce").isna().all():
            return f"responses.set_index({first!r}).T", table.set_index(first).T
    return "responses.T", table.T


def _transpose(tables: Tables) -> Repair:
    responses, x_ids = tables.responses, tables.design.index
    y_ids, columns = responses.index, responses.columns
    # Ids that agree outweigh a number of variables that happens to be the number of samples.
    if tables.square or (not numbered(y_ids) and _loose(y_ids) & _loose(x_ids)):
        return None
    named_so = not numbered(columns) and not numbered(x_ids) and _holds_most(columns, x_ids)
    if not (named_so or len(y_ids) != len(x_ids) == len(columns)):
        return None
    call, transposed = transposition(responses)
    if labels := [name for name in tables.design.columns if name in transposed.columns]:
        call += f".drop(columns={labels!r})"
    advice = f"The samples seem to be in the columns of the responses: pass {call}."
    return advice, tables.changed("responses", transposed)


def _drop_blank_rows(tables: Tables) -> Repair:
    for name, table, _ in tables.sides:
        if table.index.nlevels == 1 and table[table.index.isna()].isna().all(axis=1).any():
            advice = f"For the blank rows, pass {name}.dropna(how='all')."
            return advice, tables.changed(name, table.dropna(how="all"))
    return None


def _drop_levels(tables: Tables) -> Repair:
    for name, table, other in tables.sides:
        levels = range(table.index.nlevels) if table.index.nlevels > 1 == other.nlevels else ()
        for level in levels:
            if not numbered(other) and _holds_most(table.index.unique(level), other):
                rest: list[Any] = [each for each in levels if each != level]
                advice = f"The ids are one level of the index: pass {name}.droplevel({rest})."
                return advice, tables.changed(name, table.droplevel(rest))
    return None


def _set_index(tables: Tables) -> Repair:
    for name, table, other in tables.sides:
        if numbered(other) or _holds_most(table.index, other) > numbered(table.index):
            continue
        for label, column in table.iloc[:, :_MOST_COLUMNS_SEARCHED].items():
            if column.dropna().is_unique and _holds_most(column, other):
                advice = f"The ids seem to be in a column: pass {name}.set_index({label!r})."
                return advice, tables.changed(name, table.set_index(label))
    return None


def _common_start(texts: list[str]) -> str:
    pairs = zip(min(texts), max(texts), strict=False)
    return "".join(first for first, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _remove_affixes(tables: Tables) -> Repair:
    """Shorten the ids of one table only: A1 and B1 are not the same sample."""
    for name, table, other in tables.sides:
        ids, wanted = table.index.tolist(), _loose(other)
        if numbered(other) or _holds_most(ids, other) or not all(isinstance(i, str) for i in ids):
            continue
        head, tail = _common_start(ids), _common_start([label[::-1] for label in ids])[::-1]
        starts, ends = (range(len(text) + 1) for text in (head, tail))
        for i, j in sorted(product(starts, ends), key=sum):
            start, end = head[:i], tail[len(tail) - j :]
            tried = (label[i : len(label) - j] for label in ids[:_LABELS_TRIED])
            if not _loose(tried) & wanted:
                continue
            short = pd.Index([label.removeprefix(start).removesuffix(end) for label in ids])
            if _holds_most(short, other):
                spelling = "name" + (f".removeprefix({start!r})" if start else "")
                spelling += f".removesuffix({end!r})" if end else ""
                advice = (
                    f"The ids of the {name} are longer: pass {tables.renaming(name, spelling)}."
                )
                return advice, tables.changed(name, table.set_axis(short))
    return None


def _respell(tables: Tables) -> Repair:
    best, most = None, tables.n_shared
    y_ids, x_ids = tables.responses.index, tables.design.index
    for spelling, spell in _SPELLINGS.items() if y_ids.nlevels == x_ids.nlevels == 1 else ():
        with suppress(ValueError, TypeError):  # float takes only numbers
            new = Tables(
                tables.responses.rename(index=spell),
                tables.design.rename(index=spell),
                tables.square,
            )
            distinct = new.responses.index.is_unique and new.design.index.is_unique
            # Ids from 1 agree with most row numbers from 0, and each with the wrong one.
            trusted = new.matched or not (numbered(y_ids) or numbered(x_ids))
            if distinct and trusted and new.n_shared > most:
                calls = " and ".join(tables.renaming(n, spelling) for n in ("responses", "design"))
                best, most = (f"To spell the ids alike, pass {calls}.", new), new.n_shared
    return best


def _subset_of_responses(tables: Tables, ids: str) -> str:
    if not tables.square:
        return f"responses.loc[{ids}]"
    if tables.responses.columns.isin(tables.responses.index).all():
        return f"responses.loc[{ids}, {ids}]"
    # A file's header is read as text, though the same ids in its first column may be numbers.
    return f"responses.set_axis(responses.index, axis=1).loc[{ids}, {ids}]"


def _last_advice(tables: Tables) -> str:
    """Say what to do about the differences that no repair removes."""
    y_ids, x_ids, n_shared = tables.responses.index, tables.design.index, tables.n_shared
    for name, table, _ in tables.sides:
        if len(repeated := table.index[table.index.duplicated()].unique()):
            return (
                f"Row labels repeat in the {name} ({listing(repeated)}), so rows cannot be "
                "matched. Give each sample its own id with set_index."
            )
    advice = "Give both tables the same sample ids as index, with set_index."
    if numbered(y_ids) or numbered(x_ids):  # row numbers do not say which samples are lacking
        if len(y_ids) != len(x_ids):
            return advice
        name, other = ("design", "responses") if numbered(x_ids) else ("responses", "design")
        return f"{advice} If the rows are in the same order, pass {name}.set_axis({other}.index)."
    if n_shared == len(y_ids):
        return "To analyse the samples that were measured, pass design.loc[responses.index]."
    if n_shared == len(x_ids):
        subset = _subset_of_responses(tables, "design.index")
        return f"To analyse the samples that the design lists, pass {subset}."
    if n_shared:
        subset = _subset_of_responses(tables, "responses.index.intersection(design.index)")
        return (
            f"Correct any ids that are misspelt. To analyse the {counted(n_shared, 'sample')} that "
            f"both have, pass {subset} and design.loc[design.index.intersection(responses.index)]."
        )
    return advice


def cure(tables: Tables) -> str:
    """Return the steps that would match the row labels, in the order in which to take them."""
    steps = []
    for repair in (
        _transpose,
        _drop_levels,
        _set_index,
        _drop_blank_rows,
        _remove_affixes,
        _respell,
    ):
        if not tables.matched and (repaired := repair(tables)):
            advice, tables = repaired
            steps.append(advice)
    if not tables.matched:
        steps.append(_last_advice(tables))
    return " ".join([steps[0], *(f"After that: {step}" for step in steps[1:])])
