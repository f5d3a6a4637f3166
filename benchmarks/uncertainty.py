"""Coverage of ellipses and bootstrap intervals in simulations, and their speed.

Run ``python benchmarks/uncertainty.py ellipses|bootstrap|scores|speed [runs]``.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations, product
from time import process_time

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import ascakit as ak
from ascakit.factorize import ASCAModel
from ascakit.factorize.effect_model import EffectModel
from ascakit.inference import CrossValidatedScores
from ascakit.inference.uncertainty.ellipses import Ellipse
from ascakit.inference.uncertainty.refitting import procrustes
from ascakit.inference.uncertainty.sampling_units import SamplingUnits
from ascakit.inference.uncertainty.score_intervals import AxisByAxis
from result_tables import write_table


def crossed(replicates: int | list[int], **levels: int) -> pd.DataFrame:
    """Cross factors, with a count of replicates for all cells or for each."""
    names = [[f"{name}{i}" for i in range(count)] for name, count in levels.items()]
    cells = pd.DataFrame(list(product(*names)), columns=list(levels))
    return cells.loc[cells.index.repeat(replicates)].reset_index(drop=True)


@dataclass
class Scenario:
    """Normal noise of SD 1, and an effect of A with this SD in the first ten variables."""

    table: pd.DataFrame
    formula: str
    n_variables: int
    effect: float = 0.0
    correlated: bool = False
    first_level_sd: float = 1.0
    gaps: float = 0.0
    scale: str | None = None

    def draw(self, rng: np.random.Generator) -> tuple[ASCAModel, np.ndarray, np.ndarray]:
        """Return a model of noisy data, the true effect, and new data without B's effect."""
        table, shape = self.table, (len(self.table), self.n_variables)

        def by_level(name: str) -> np.ndarray:
            return rng.normal(size=shape)[pd.factorize(table[name])[0]]

        truth = self.effect * by_level("A") * (np.arange(shape[1]) < 10)
        truth -= pd.DataFrame(truth).groupby(table["A"]).mean().mean().to_numpy()
        shared = self.correlated * rng.normal(size=(3, shape[1])) / 2

        def replicate() -> np.ndarray:
            noise = rng.normal(size=shape) + rng.normal(size=(shape[0], 3)) @ shared
            noise[table["A"] == "A0"] *= self.first_level_sd
            return truth + noise + (2 * by_level("S") if "S" in table else 0)

        values = replicate() + (2 * by_level("B") if "B" in table else 0)
        if self.gaps:
            values[rng.random(shape) < self.gaps] = np.nan
        missing = "impute" if self.gaps else "raise"
        return (
            ak.asca(values, self.formula, table, scale=self.scale, missing=missing),
            truth,
            replicate(),
        )


TWO, THREE, FIVE = crossed(10, A=2), crossed(4, A=3), crossed(6, A=5)
UNBALANCED = crossed([3, 6, 4, 8, 7, 3], A=3, B=2)
SUBJECTS = crossed(1, A=3, S=5, B=3).assign(S=lambda table: table["A"] + table["S"])
MIXED = "A * B + (1|S)"
ELLIPSES = {
    "2 x 10, 2,000 variables, null": Scenario(TWO, "A", 2000),
    "the same, autoscaled": Scenario(TWO, "A", 2000, scale="auto"),
    "the same, 15% missing": Scenario(TWO, "A", 2000, gaps=0.15),
    "2 x 10, 5 variables, null": Scenario(TWO, "A", 5),
    "2 x 10, 500 correlated, null": Scenario(TWO, "A", 500, correlated=True),
    "5 x 6, 500 variables, null": Scenario(FIVE, "A", 500),
    "5 x 6, 500 correlated, null": Scenario(FIVE, "A", 500, correlated=True),
    "unbalanced 3 x 2, 500 variables, null": Scenario(UNBALANCED, "A * B", 500),
    "3 x 5 subjects, 500 variables, null": Scenario(SUBJECTS, MIXED, 500),
    "6 + 14, the six twice as noisy, null": Scenario(
        crossed([6, 14], A=2), "A", 500, first_level_sd=2
    ),
    "2 x 10, 500 variables, effect": Scenario(TWO, "A", 500, 1.5),
    "5 x 6, 50 variables, effect": Scenario(FIVE, "A", 50, 1.5),
    "3 x 5 subjects, 50 variables, effect": Scenario(SUBJECTS, MIXED, 50, 3),
}
BOOTSTRAP = {
    "3 x 4, 20 variables": Scenario(THREE, "A", 20, 2),
    "2 x 3, 20 variables": Scenario(crossed(3, A=2), "A", 20, 2),
    "2 x 10, 500 variables": Scenario(TWO, "A", 500, 1.5),
    "2 x 10, 50 correlated": Scenario(TWO, "A", 50, 1.5, correlated=True),
    "unbalanced 3 x 2, 50 variables": Scenario(UNBALANCED, "A * B", 50, 1.5),
    "3 x 5 subjects, 20 variables": Scenario(SUBJECTS, MIXED, 20, 3),
}


def holds(ellipse: Ellipse, points: np.ndarray) -> np.ndarray:
    """Tell whether points lie in an ellipse."""
    offsets = points - ellipse.center
    return (offsets @ np.linalg.inv(ellipse.shape) * offsets).sum(axis=-1) <= 1


def apart(one: Ellipse, other: Ellipse) -> bool:
    """Tell whether two ellipses have no point in common."""
    return not any(holds(a, points_of(b)).any() for a, b in [(one, other), (other, one)])


def points_of(ellipse: Ellipse) -> np.ndarray:
    """Return the centre and the outline."""
    return np.vstack([ellipse.center, ellipse.outline()])


def on_folds(model: ASCAModel, honest: CrossValidatedScores, *tables: np.ndarray) -> np.ndarray:
    """Project tables on each fold's turned loadings: folds x tables x samples x components."""
    folds, target, projected = honest.folds.to_numpy(), honest.loadings.to_numpy(), []
    for fold in np.unique(folds):
        trained = model.refit(folds != fold)
        own = trained.sca("A", honest.n_components).loadings.to_numpy()
        divisor = trained.preprocessing.divisor
        projected.append(
            np.array(tables) / (1 if divisor is None else divisor) @ own @ procrustes(own, target)
        )
    return np.array(projected)


def ellipse_run(scenario: Scenario, rng: np.random.Generator, _: int) -> dict[str, float]:
    """Return the shares that 95% ellipses hold, and the share of pairs that part."""
    model, truth, again = scenario.draw(rng)
    honest, table = ak.cross_validated_scores(model, "A"), scenario.table
    projected, folds = on_folds(model, honest, truth, again), honest.folds.to_numpy()
    true = projected[folds, 0].mean(axis=0)
    new = pd.DataFrame(projected[folds, 1, table.index])
    new = new.groupby(table.get("S", table.index)).transform("mean").to_numpy()
    regions, data = honest.ellipses().values(), honest.ellipses("data")
    return {
        "Confidence region holds the truth": np.mean([holds(e, true[e.row]) for e in regions]),
        "Pairs of them apart": np.mean([apart(*pair) for pair in combinations(regions, 2)]),
        "Data region holds a new unit": np.mean(
            [holds(data[a,], new[i]) for i, a in table["A"].items()]
        ),
    }


def plain_percentiles(model: ASCAModel, target: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the textbook intervals of the loadings."""
    units, draws = SamplingUnits.of(model.design, ("A",)), []
    for _ in range(100):
        own = model.refit(*units.resample(rng)).sca("A").loadings.to_numpy()
        draws.append(own @ procrustes(own, target))
    return np.quantile(draws, [0.025, 0.975], axis=0, method="weibull")


def bootstrap_run(scenario: Scenario, rng: np.random.Generator, run: int) -> dict[str, float]:
    """Return the shares of true loadings, rotated to match the estimate, in 95% intervals."""
    model, truth, _ = scenario.draw(rng)
    result = ak.bootstrap(model, "A", n_resamples=100, rng=rng)
    target = result.loadings.to_numpy()
    true = np.linalg.svd(truth, full_matrices=False)[2][: result.n_components].T
    true = true @ procrustes(true, target)

    def held(values: np.ndarray, low: ArrayLike, high: ArrayLike) -> np.ndarray:
        return (np.asarray(low) <= values) & (values <= np.asarray(high))

    loadings = held(true, result.loadings_low, result.loadings_high)
    shares = {"Real loadings": loadings[:10].mean(), "Zero loadings": loadings[10:].mean()}
    if run % 4 == 0:  # They are slow, and miss by far.
        plain = held(true, *plain_percentiles(model, target, rng))
        shares["Real loadings, by plain percentiles"] = plain[:10].mean()
    return shares


@dataclass(frozen=True)
class Trial:
    """Two groups at four visits, with a large time effect and subjects of SD 1, autoscaled.

    At the last visit alone the groups differ, by `effect` in a tenth of the variables, or in 20.
    """

    size: int
    n_variables: int
    effect: float = 3.0
    fit: Callable = ak.asca
    dropout: float = 0.0
    gaps: float = 0.0
    shared_factors: int = 0
    subject_sd_spread: float = 0.0
    randomised: bool = False
    term = "group + time:group"

    def draw(self, rng: np.random.Generator) -> tuple[EffectModel, np.ndarray]:
        """Return a model, and the true effect of `term`."""
        table, count, width = (
            crossed(1, group=2, S=self.size, time=4),
            2 * self.size,
            self.n_variables,
        )
        subject, visit = np.divmod(np.arange(4 * count), 4)
        table["S"], treated = subject.astype(str), subject >= self.size
        factors = rng.normal(size=(self.shared_factors, width)) / 2

        def noise(rows: int) -> np.ndarray:
            return rng.normal(size=(rows, width)) + rng.normal(size=(rows, len(factors))) @ factors

        sd = np.exp(self.subject_sd_spread * rng.normal(size=(count, 1)))
        values = sd[subject] * (noise(4 * count) + noise(count)[subject])
        change = self.effect * np.outer(visit == 3, np.arange(width) < max(width // 10, 20))
        truth = (treated[:, None] - 0.5) * change
        values += treated[:, None] * change + 2 * rng.normal(size=(4, width))[visit]
        values[rng.random(values.shape) < self.gaps] = np.nan
        stay = np.where(rng.random(count) < self.dropout, rng.integers(1, 4, count), 4)
        stay[:: self.size] = 4  # or a cell could be empty
        kept, options = visit < stay[subject], {"scale": "auto", "missing": "impute"}
        if self.randomised:
            options |= {"baseline": {"time": "time0"}, "equal_baseline": "group"}
            options["scale"] = "baseline"
        return self.fit(values[kept], "time * group + (1|S)", table[kept], **options), truth[kept]


SCORES: dict[str, Trial | Scenario] = {
    **{f"15 a group, {width:,} variables": Trial(15, width) for width in (30, 200, 2000)},
    **{f"6 a group, {width:,} variables": Trial(6, width) for width in (30, 200, 2000)},
    **{f"3 a group, {width:,} variables": Trial(3, width, 6) for width in (30, 200, 2000)},
    "6 a group, 2,000 variables, no effect": Trial(6, 2000, 0),
    "6 a group, 200 correlated": Trial(6, 200, shared_factors=3),
    "6 a group, 200 variables, 10% missing": Trial(6, 200, gaps=0.1),
    "6 a group, 2,000 variables, unequal subjects, no effect": Trial(
        6, 2000, 0, subject_sd_spread=0.3
    ),
    "6 a group, 200 variables, dropout": Trial(6, 200, 4, dropout=0.3),
    "3 a group, 200 variables, dropout": Trial(3, 200, 6, dropout=0.3),
    **{
        f"rm_asca, {size} a group, {width:,} variables, dropout": Trial(
            size, width, effect, ak.rm_asca, dropout=0.3
        )
        for size, width, effect in [(15, 30, 3), (15, 200, 3), (6, 2000, 4), (4, 200, 6)]
    },
    "rm_asca, 6 a group, 200 variables, dropout, equal baselines": Trial(
        6, 200, 4, ak.rm_asca, dropout=0.3, randomised=True
    ),
    "2 x 3 samples, 2,000 variables, no effect": Scenario(crossed(3, A=2), "A", 2000),
    "2 x 4 samples, 30 variables": Scenario(crossed(4, A=2), "A", 30, 2),
    "3 + 7 samples, the three twice as noisy, 2,000 variables, no effect": Scenario(
        crossed([3, 7], A=2), "A", 2000, first_level_sd=2
    ),
    "5 x 6 samples, 500 variables, no effect": Scenario(FIVE, "A", 500),
    "5 x 6 samples, 200 variables": Scenario(FIVE, "A", 200, 2),
    "unbalanced 3 x 2, 200 variables": Scenario(UNBALANCED, "A * B", 200, 2),
}


def score_run(scenario: Trial | Scenario, rng: np.random.Generator) -> pd.DataFrame:
    """Tell for each level and component whether its interval holds the truth, and excludes zero.

    A trial has one component, and the others all. `jackknife` gives the same scores.
    """
    model, truth, *_ = scenario.draw(rng)
    term, count = (scenario.term, 1) if isinstance(scenario, Trial) else ("A", None)
    result = ak.bootstrap(model, term, count, n_resamples=20, rng=rng)
    fitting, on_folds = AxisByAxis.of(model, result), []
    for out in fitting.estimator.units.balanced_folds():
        preprocessing, loadings = fitting.trained_without(out)
        divisor = preprocessing.divisor
        on_folds.append(truth / (1 if divisor is None else divisor) @ loadings)
    true, low, high = np.mean(on_folds, axis=0), result.scores_low, result.scores_high
    largest = np.abs(true[:, 0]).argmax()
    clear = (low * high > 0).iloc[largest, 0] if truth.any() else np.nan
    held = ((low <= true) & (true <= high)).where(low < high).astype(float)  # a baseline is fixed
    levels = [result.labels[name] for name in result.labels]
    return held.groupby(levels, observed=True).first().assign(clear=clear)


def scores(runs: int) -> None:
    """Write the lowest and highest coverage of any level, and the power for the largest score."""
    rows = []
    for name, scenario in SCORES.items():
        rng, found = np.random.default_rng(0), []
        for _ in range(runs):
            with suppress(ValueError):
                found.append(score_run(scenario, rng))
        shares = 100 * sum(found) / len(found)
        clear, held = shares.pop("clear").mean(), shares.to_numpy()
        row = {"Design": name, "Lowest coverage": np.nanmin(held), "Highest": np.nanmax(held)}
        row["Largest real score clear of zero"] = "" if np.isnan(clear) else round(clear)
        rows.append(row | {"Runs": len(found)})
    write_table("score_intervals", rows)


def simulate(table: str, measure: Callable, scenarios: dict[str, Scenario], runs: int) -> None:
    """Write the mean of each share in each scenario, in percent."""
    rows = []
    for name, scenario in scenarios.items():
        rng = np.random.default_rng(0)
        means = 100 * pd.DataFrame([measure(scenario, rng, run) for run in range(runs)]).mean()
        rows.append({"Levels x replicates": name, **means, "Runs": runs})
    write_table(table, rows)


def speed() -> None:
    """Print the best of three CPU times on nutrimouse."""
    data = ak.datasets.load_nutrimouse()
    model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    for call in (ak.bootstrap, ak.cross_validated_scores):
        times = []
        for _ in range(3):
            start = process_time()
            call(model, "diet")
            times.append(process_time() - start)
        print(f"{call.__name__}: {min(times):.3f} s")


if __name__ == "__main__":
    job, *count = sys.argv[1:] or ["speed"]
    if job == "speed":
        speed()
    elif job == "scores":
        scores(int(count[0]) if count else 400)
    else:
        jobs = {
            "ellipses": ("ellipses", ellipse_run, ELLIPSES),
            "bootstrap": ("loading_intervals", bootstrap_run, BOOTSTRAP),
        }
        simulate(*jobs[job], int(count[0]) if count else 400)
