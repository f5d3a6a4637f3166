"""Null scenarios with few replicates, and real tables under random relabelling."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ascakit as ak
from ascakit._types import Floats
from ascakit.datasets import factorial
from calibration_scenarios import cells

Draw = Callable[[pd.DataFrame, np.random.Generator], Floats]


@dataclass(frozen=True, eq=False)
class Layout:
    """A design, and the term that is tested in it."""

    name: str
    formula: str
    table: pd.DataFrame
    term: str = "A"

    @cached_property
    def design(self) -> ak.Design:
        """The design as ascakit reads it."""
        return ak.Design(self.formula, self.table)


@dataclass(frozen=True, eq=False)
class Study:
    """A layout, and a source of data sets in which its term has no effect."""

    target: str
    layout: Layout
    noise: str
    draw: Draw
    options: dict[str, Any] = field(default_factory=dict)


def groups(*sizes: int) -> Layout:
    """Return a one-way layout."""
    name = " + ".join(map(str, sizes)) if len(sizes) < 5 else f"{len(sizes)} levels x {sizes[0]}"
    return Layout(name, "A", pd.DataFrame({"A": np.repeat(range(len(sizes)), sizes)}, dtype=str))


def crossed(a: int, b: int, size: int | list[int], term: str = "A") -> Layout:
    """Return a factorial with its interaction."""
    name = f"{a} x {b}, cells of " + (
        f"{size}" if isinstance(size, int) else f"{min(size)} to {max(size)}"
    )
    return Layout(name, "A * B", cells(a, b, size), term)


def subjects(first: int, second: int, visits: int, term: str, dropout: int = 0) -> Layout:
    """Return two groups of subjects, of whom some in each miss the later half of the visits."""
    table = factorial({"S": list(range(first + second)), "B": visits})
    table["A"] = np.where(table["S"] < first, "a", "b")
    leaves = (table["S"] < dropout) | (table["S"] >= first + second - dropout)
    table = table[~leaves | (table.index % visits < visits / 2)].reset_index(drop=True)
    name = f"{first} + {second} subjects x {visits}" + ", dropout" * bool(dropout)
    return Layout(name, "A * B + (1|S)", table, term)


def normal(width: int) -> Draw:
    """Draw independent standard normal values."""
    return lambda table, rng: rng.standard_normal((len(table), width))


def correlated(width: int) -> Draw:
    """Draw normal values with four fifths of their variance in three shared factors."""
    loadings = np.random.default_rng(0).normal(size=(3, width))
    loadings *= 2 / np.linalg.norm(loadings, axis=0)
    return lambda table, rng: normal(width)(table, rng) + normal(3)(table, rng) @ loadings


def heavy(width: int) -> Draw:
    """Draw Student's t with 4 df, whose divisor a sample's variables share."""
    return lambda table, rng: normal(width)(table, rng) / rng.chisquare(4, (len(table), 1)) ** 0.5


def lognormal(width: int) -> Draw:
    """Draw lognormal values with mean zero."""
    return lambda table, rng: np.exp(normal(width)(table, rng)) - np.exp(0.5)


def exponential(width: int) -> Draw:
    """Draw exponential values with mean zero."""
    return lambda table, rng: rng.standard_exponential((len(table), width)) - 1


def _first(table: pd.DataFrame, columns: str) -> Floats:
    """Mark the samples that share the first one's levels, as a column."""
    shared = table[[name for name in columns if name in table]]
    return (shared == shared.iloc[0]).all(axis=1).to_numpy()[:, None]


def noisier(draw: Draw, where: str = "A", factor: float = 2) -> Draw:
    """Multiply the first level of A, or with "AB" the first cell."""
    return lambda table, rng: draw(table, rng) * np.where(_first(table, where), factor, 1)


def own_direction(draw: Draw) -> Draw:
    """Add to the first cell as much variance again, all in one direction."""
    return lambda table, rng: draw(table, rng) + _first(table, "AB") * normal(1)(table, rng)


def drifting(draw: Draw) -> Draw:
    """Make each subject's values a random walk about a level of its own."""

    def walk(table: pd.DataFrame, rng: np.random.Generator) -> Floats:
        return pd.DataFrame(draw(table, rng)).groupby(table["S"]).cumsum().to_numpy()

    return walk


def missing(draw: Draw) -> Draw:
    """Lose 30% of the first level's values and 10% of the others, but no whole variable."""

    def with_missing(table: pd.DataFrame, rng: np.random.Generator) -> Floats:
        values = draw(table, rng)
        lost = rng.random(values.shape) < np.where(_first(table, "A"), 0.3, 0.1)
        return np.where(lost & ~lost.all(axis=0), np.nan, values)

    return with_missing


IMPUTED, SCALED = {"missing": "impute"}, {"scale": "auto"}
UNBALANCED = [4, 8, 5, 9, 6, 4]


def _normal() -> Iterator[Study]:
    x = np.random.default_rng(0).normal(size=24)
    layouts = [
        *(groups(*sizes) for sizes in [(2, 2), (2, 3), (3, 3), (4, 4), (2, 30), (3, 30), (3, 300)]),
        groups(*[2] * 7),
        groups(*[2] * 50),
        *(
            crossed(*shape, term)
            for shape in [(2, 4, 2), (4, 6, 2), (4, 3, 4)]
            for term in ("A", "A:B")
        ),
        crossed(2, 3, [1, 4, 3, 2, 5, 3], "A:B"),
        crossed(6, 8, 2),
        Layout("4 x 3, cells of 2, a covariate", "A + B + x", cells(4, 3, 2).assign(x=x), "x"),
    ]
    for layout in layouts:
        yield Study("normal", layout, "1 variable", normal(1))
        yield Study("normal", layout, "300 variables", normal(300))
    for layout in groups(3, 3), crossed(2, 4, 2), groups(6, 6):
        yield Study("normal", layout, "300 variables, scaled", normal(300), SCALED)


def _irregular() -> Iterator[Study]:
    noises = {
        "heavy tails": heavy(100),
        "lognormal": lognormal(100),
        "lognormal, 1 variable": lognormal(1),
        "one level x 2": noisier(normal(300)),
        "one level x 2, correlated": noisier(correlated(100)),
    }
    layouts = {
        "four or more": [groups(4, 4), groups(5, 20), crossed(2, 3, UNBALANCED, "A:B")],
        "two or three": [
            groups(2, 2),
            groups(3, 3),
            crossed(2, 4, 2),
            crossed(4, 6, 2, "A:B"),
            crossed(3, 3, 3),
        ],
    }
    for target, chosen in layouts.items():
        for layout in chosen:
            yield from (Study(target, layout, name, draw) for name, draw in noises.items())
            yield Study(target, layout, "one level x 2, scaled", noisier(normal(300)), SCALED)
            if len(layout.table) > 4:
                yield Study(target, layout, "missing values", missing(normal(100)), IMPUTED)
                yield Study(
                    target,
                    layout,
                    "missing values, one level x 2",
                    missing(noisier(normal(100))),
                    IMPUTED,
                )


def _subjects() -> Iterator[Study]:
    for term in "A", "A:B":
        layouts = {
            "two or three": [subjects(3, 3, 4, term), subjects(3, 20, 4, term)],
            "four or more": [
                subjects(4, 4, 5, term),
                subjects(6, 9, 4, term, 2),
                subjects(5, 5, 12, term, 1),
            ],
        }
        for target, chosen in layouts.items():
            for layout in chosen:
                yield Study(target, layout, "random walk, 1 variable", drifting(normal(1)))
                yield Study(
                    target, layout, "random walk, one level x 2", drifting(noisier(normal(100)))
                )
        layout = layouts["four or more"][1]
        yield Study(
            "four or more",
            layout,
            "random walk, missing values",
            missing(drifting(normal(100))),
            IMPUTED,
        )


def _small_cell() -> Iterator[Study]:
    layouts = [groups(2, 4), groups(2, 30), groups(3, 30), groups(3, 300), groups(*[2] * 7)]
    layouts += [crossed(2, 3, [size, 7, 5, 6, 7, 5], "A:B") for size in (1, 2, 3)]
    for layout in layouts:
        yield Study("one small cell", layout, "x 2, 1 variable", noisier(normal(1), "AB"))
        yield Study("one small cell", layout, "x 2, 300 variables", noisier(normal(300), "AB"))
        yield Study("one small cell", layout, "x 2, correlated", noisier(correlated(100), "AB"))
        yield Study("one small cell", layout, "own direction", own_direction(normal(100)))


def _scaled() -> Iterator[Study]:
    layouts = {
        "skew and scaling": [
            groups(6, 6),
            groups(6, 20),
            groups(12, 12),
            crossed(2, 3, 6),
            subjects(6, 6, 3, "A"),
        ],
        "no target": [groups(4, 4), crossed(2, 3, 3), groups(3, 3), crossed(2, 4, 2)],
    }
    for target, chosen in layouts.items():
        for layout in chosen:
            yield Study(
                target, layout, "exponential, one level x 2", noisier(exponential(1000)), SCALED
            )
            yield Study(
                target, layout, "lognormal, one level x 2", noisier(lognormal(1000)), SCALED
            )
            yield Study(target, layout, "lognormal, equal spread", lognormal(1000), SCALED)


@cache
def real(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Read a table and its design from ``ASCAKIT_REFERENCE``, or from ``studies`` beside it."""
    folder = Path(os.environ["ASCAKIT_REFERENCE"])
    (path,) = [*folder.glob(f"data/{name}_resp*"), *folder.parent.glob(f"studies/{name}_resp*")]
    design = pd.read_csv(path.with_name(f"{name}_design.csv"), index_col=0, dtype=str)
    return pd.read_csv(path, index_col=0), design.reset_index(drop=True)


def rows_of(name: str, *, log: bool = False, most: int = 1000) -> Draw:
    """Draw a real table's samples at random, in its first variables."""

    def sampled(table: pd.DataFrame, rng: np.random.Generator) -> Floats:
        values = real(name)[0].to_numpy(float)[:, :most]
        values = values[rng.choice(len(values), len(table), replace=False)]
        values = values[:, ~np.isnan(values).all(axis=0)]
        return np.log1p(values) if log else values

    return sampled


def shuffled_within(name: str, column: str) -> Draw:
    """Shuffle a real table's samples within the levels of a design column."""

    def shuffled(table: pd.DataFrame, rng: np.random.Generator) -> Floats:
        rows = np.empty(len(table), dtype=int)
        strata = pd.factorize(table[column])[0]
        rows[np.argsort(strata, kind="stable")] = np.lexsort([rng.random(len(table)), strata])
        return real(name)[0].to_numpy(float)[rows]

    return shuffled


def _real() -> Iterator[Study]:
    def layout(name: str, formula: str, term: str) -> Layout:
        return Layout(f"{name}'s own", formula, real(name)[1], term)

    for term in "treatment", "treatment:block":
        own = layout("tasmania", "treatment * block", term)
        yield Study(
            "two or three", own, "tasmania, within blocks", shuffled_within("tasmania", "block")
        )
    sources = {
        "wheat": (rows_of("wheat"), {}),
        "caldana, scaled": (rows_of("caldana"), SCALED),
        "fission, log": (rows_of("fission", log=True), {}),
        "dietswap": (rows_of("dietswap"), {}),
        "mayonnaise": (rows_of("mayonnaise"), {}),
        "mtbls79, log, scaled": (rows_of("mtbls79", log=True), SCALED | IMPUTED),
        "arabidopsis": (rows_of("arabidopsis"), IMPUTED),
    }
    layouts = {
        "two or three": [groups(3, 3), crossed(2, 4, 2), groups(3, 30)],
        "four or more": [groups(4, 4), crossed(2, 3, UNBALANCED, "A:B")],
    }
    for target, chosen in layouts.items():
        for each in chosen:
            yield from (Study(target, each, name, *source) for name, source in sources.items())
    yield Study("one small cell", groups(2, 4), "wheat, x 2", noisier(_centred_wheat))
    yield Study(
        "two or three",
        layout("ubilength", "condition", "condition"),
        "ubilength, log",
        rows_of("ubilength", log=True),
        IMPUTED,
    )
    yield Study(
        "two or three",
        layout("fission", "strain * minute", "strain:minute"),
        "fission, log",
        rows_of("fission", log=True),
    )
    yield Study(
        "two or three",
        layout("pyrifos", "dose * week + (1|ditch)", "dose:week"),
        "pyrifos, whole ditches",
        _ditches,
    )
    own = layout("erp", "visibility * emotion * direction + (1|id)", "visibility:emotion")
    yield Study("four or more", own, "erp, within subjects", shuffled_within("erp", "id"))


def _centred_wheat(table: pd.DataFrame, rng: np.random.Generator) -> Floats:
    return np.asarray(rows_of("wheat")(table, rng) - real("wheat")[0].to_numpy().mean(axis=0))


def _ditches(table: pd.DataFrame, rng: np.random.Generator) -> Floats:
    """Exchange pyrifos's whole series, which are stored week by week."""
    values = real("pyrifos")[0].to_numpy(float).reshape(table["week"].nunique(), -1, 178)
    return values[:, rng.permutation(values.shape[1])].reshape(len(table), -1)


@cache
def studies() -> list[Study]:
    """List the scenarios. Those on real tables need ``ASCAKIT_REFERENCE``."""
    simulated = [*_normal(), *_irregular(), *_subjects(), *_small_cell(), *_scaled()]
    return simulated + (list(_real()) if "ASCAKIT_REFERENCE" in os.environ else [])
