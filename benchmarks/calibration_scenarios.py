"""The scenarios of the calibration study: designs, noise and effects, in every pairing."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

import numpy as np
import pandas as pd

import ascakit as ak
from ascakit._structured import dense
from ascakit._types import Floats
from ascakit.datasets import factorial
from ascakit.inference.resampling.hypothesis import hypothesis_on

N_SCENARIOS = 60
NOISIER = 1.6
AUTOCORRELATION = 0.8
LARGE = 2.0
RANDOM_SD = 0.7
LATENT_FACTORS = 3
LATENT_SHARE = 0.8


def cells(a: int, b: int, sizes: list[int]) -> pd.DataFrame:
    """Return an a x b factorial with the given number of samples in each cell."""
    table = factorial({"A": a, "B": b})
    return table.loc[table.index.repeat(sizes)].reset_index(drop=True)


def with_covariate() -> pd.DataFrame:
    """Return three groups of 12, with a covariate on which three samples lie far out."""
    x = np.random.default_rng(3).normal(size=36)
    x[[0, 13, 26]] = [5, -5, 6]
    return factorial({"A": 3}, 12).assign(x=x)


def with_dropout() -> pd.DataFrame:
    """Return groups of 10 and 14 subjects at four times; a third leave early, two at once."""
    table = factorial({"subject": list(range(24)), "time": 4})
    table["A"] = np.where(table["subject"] < 10, "A1", "A2")
    visits = pd.Series({0: 1, 1: 2, 2: 3, 3: 3, 10: 1, 11: 2, 12: 2, 13: 3})
    return table[table.index % 4 < table["subject"].map(visits).fillna(4)].reset_index(drop=True)


@dataclass(frozen=True)
class Layout:
    """A design, the two terms that are tested in it, and its repeatedly measured units."""

    formula: str
    table: pd.DataFrame
    terms: tuple[str, str]
    subject: tuple[str, ...] = ()


LAYOUTS = {
    "one-way": Layout("A", factorial({"A": 4}, 6), ("A", "A")),
    "balanced": Layout("A * B", factorial({"A": 4, "B": 3}, 4), ("A", "A:B")),
    "unbalanced": Layout("A * B", cells(2, 3, [3, 8, 4, 10, 6, 3]), ("A", "A:B")),
    "one-sample cell": Layout("A * B", cells(2, 3, [1, 7, 5, 6, 7, 5]), ("A", "A:B")),
    "covariate": Layout("A + x", with_covariate(), ("A", "x")),
    "split plot": Layout(
        "A * B + (1|block/A)",
        factorial({"block": 6, "A": 3, "B": 4}),
        ("A", "A:B"),
        ("block", "A"),
    ),
    "crossed random": Layout(
        "A + (1|R) + (1|S) + (1|A:R) + (1|A:S)", factorial({"A": 2, "R": 10, "S": 5}), ("A", "R")
    ),
    "repeated measures": Layout(
        "A * time + (1|subject)", with_dropout(), ("A", "A:time"), ("subject",)
    ),
}
CONDITIONS = {
    "design": list(LAYOUTS),
    "noise": ["normal", "skewed", "heavy-tailed", "unequal", "autocorrelated"],
    "variables": [1, 30, 300, 2000],
    "correlated": [False, True],
    "scale": ["none", "auto"],
    "others": ["null", "large"],
    "ss_type": [2, 3],
    "tested": [0, 1],
}


@dataclass(frozen=True)
class Scenario:
    """One combination of the conditions, from which data sets are drawn."""

    design: str
    noise: str = "normal"
    variables: int = 300
    correlated: bool = False
    scale: str = "none"
    others: str = "null"
    ss_type: int = 3
    tested: int = 0

    @cached_property
    def layout(self) -> Layout:
        """The design. For autocorrelation, samples that have no subject are measured thrice."""
        layout = LAYOUTS[self.design]
        if self.noise != "autocorrelated" or layout.subject:
            return layout
        table = layout.table.loc[layout.table.index.repeat(3)].reset_index(names="subject")
        table["time"] = np.tile(["t1", "t2", "t3"], len(layout.table))
        terms = layout.terms[0], "time"
        return Layout(f"{layout.formula} + time + (1|subject)", table, terms, ("subject",))

    @property
    def term(self) -> str:
        """The tested term."""
        return self.layout.terms[self.tested]

    @cached_property
    def read(self) -> ak.Design:
        """The design as ascakit reads it."""
        formula, table = self.layout.formula, self.layout.table
        return ak.Design(formula, table, covariates={"x"} & {*table}, ss_type=self.ss_type)

    @cached_property
    def spread(self) -> Floats:
        """Each sample's noise. If unequal, the smallest third of the cells are noisier."""
        table = self.layout.table
        if self.noise != "unequal":
            return np.ones(len(table))
        keys = [table[name] for name in ("A", "B", "time") if name in table]
        if "x" in table:
            keys.append(table["x"].abs() > 4)
        cell = table.groupby(keys).ngroup().to_numpy()
        smallest = np.argsort(np.bincount(cell), kind="stable")[: -(-(cell.max() + 1) // 3)]
        return np.where(np.isin(cell, smallest), NOISIER, 1.0)

    @cached_property
    def _latent(self) -> Floats:
        loadings = np.random.default_rng(0).normal(size=(LATENT_FACTORS, self.variables))
        return loadings * np.sqrt(LATENT_SHARE) / np.linalg.norm(loadings, axis=0)

    def _independent(self, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
        if self.noise == "skewed":
            return rng.standard_exponential(shape) - 1
        values = rng.standard_normal(shape)
        if self.noise == "heavy-tailed":
            # Student's t with 4 df, shared by a sample's variables: some are noisy throughout.
            values *= np.sqrt(2 / rng.chisquare(4, (shape[0], 1)))
        return values

    def _noise(self, n_rows: int, rng: np.random.Generator) -> Floats:
        if not self.correlated:
            return self._independent((n_rows, self.variables), rng)
        values = self._independent((n_rows, self.variables + LATENT_FACTORS), rng)
        own, shared = values[:, LATENT_FACTORS:], values[:, :LATENT_FACTORS]
        return np.sqrt(1 - LATENT_SHARE) * own + shared @ self._latent

    @cached_property
    def _mixing(self) -> Floats:
        """The Cholesky factor of the samples' correlation within subjects."""
        subject = self.layout.table.groupby(list(self.layout.subject))
        same = subject.ngroup().to_numpy()[:, None] == subject.ngroup().to_numpy()
        lag = np.abs(subject.cumcount().to_numpy()[:, None] - subject.cumcount().to_numpy())
        return np.linalg.cholesky(same * AUTOCORRELATION**lag)

    def effect(self, term: str, rng: np.random.Generator) -> Floats:
        """Draw an effect of size 1."""
        options = {"effects": {term: 1.0}, "noise": 0, "n_variables": self.variables}
        return ak.datasets.simulate(self.read, rng=rng, **options).responses.to_numpy()

    @cached_property
    def _fixed_effects(self) -> Floats:
        """Large effects of the other fixed terms, which leave the tested hypothesis true."""
        design, rng = self.read, np.random.default_rng(1)
        total = np.full((len(design), self.variables), 10.0)
        if self.others == "null":
            return total
        for name, term in design.terms.items():
            if name != self.term and not term.random:
                total += LARGE * self.effect(name, rng)
        # Under Type II an interaction is part of a main effect's hypothesis: take that part out.
        units = design.error_terms[self.term].main
        hypothesis = hypothesis_on(design, design.term(self.term), units)
        tested = (hypothesis.space.row_basis @ hypothesis.basis).T
        if hypothesis.units.means is not None:
            tested = tested @ hypothesis.units.means @ design.space.row_basis.T
        own = design.space.row_basis @ design.space.spans[self.term]
        return total - own @ np.linalg.solve(tested @ own, tested @ total)

    @cached_property
    def _random_spreads(self) -> list[Floats]:
        design, size = self.read, LARGE if self.others == "large" else RANDOM_SD
        spreads = []
        for name, loadings in design.random_loadings.items():
            if name != self.term:
                rows = dense(loadings)[design.space.cell]
                spreads.append(size * rows * (self.spread @ rows / rows.sum(axis=0)))
        return spreads

    def draw(self, rng: np.random.Generator) -> Floats:
        """Draw a data set in which the tested term has no effect."""
        values = self.spread[:, None] * self._noise(len(self.spread), rng)
        if self.noise == "autocorrelated":
            values = self._mixing @ values
        for spread in self._random_spreads:
            values += spread @ self._noise(spread.shape[1], rng)
        return values + self._fixed_effects

    def fit(self, values: Floats) -> ak.factorize.ASCAModel:
        """Fit a data set."""
        return ak.asca(values, self.read, scale=None if self.scale == "none" else self.scale)


def pairs_of(row: tuple) -> set[tuple]:
    """Return the pairs of conditions that a scenario covers."""
    return set(combinations(enumerate(row), 2))


def scenarios() -> list[Scenario]:
    """Choose scenarios that cover every pair of conditions, the rarest pairs first."""
    every = list(product(*CONDITIONS.values()))
    every = [every[i] for i in np.random.default_rng(0).permutation(len(every))]
    pairs = [pairs_of(row) for row in every]
    seen = dict.fromkeys(set().union(*pairs), 0)
    # Unequal noise in many variables breaks most tests, so every design gets it for both terms.
    chosen = [
        next(
            i for i, row in enumerate(every) if row[:3] == wanted and row[3:8:4] == (False, tested)
        )
        for design in LAYOUTS
        for tested, wanted in enumerate([(design, "unequal", 2000), (design, "unequal", 300)])
    ]
    for pair in (pair for i in chosen for pair in pairs[i]):
        seen[pair] += 1
    while len(chosen) < N_SCENARIOS:
        gains = [sum(100.0 ** -seen[pair] for pair in covered) for covered in pairs]
        chosen.append(int(np.argmax(np.round(gains, 9))))
        for pair in pairs[chosen[-1]]:
            seen[pair] += 1
    order = [list(choices) for choices in CONDITIONS.values()]
    rows = sorted(
        (every[i] for i in chosen),
        key=lambda row: [choices.index(x) for choices, x in zip(order, row, strict=True)],
    )
    return [Scenario(*row) for row in rows]
