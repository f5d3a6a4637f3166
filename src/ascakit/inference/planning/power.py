"""The power of a planned experiment, by simulation."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, as_names, check_count, check_share, listing
from ascakit._progress import ProgressOption
from ascakit._repetitions import repeated
from ascakit._result import Result, Section
from ascakit._types import Floats, Seed
from ascakit.datasets import simulation
from ascakit.design import Design
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.effect_model import EffectModel, refuse_weights
from ascakit.inference.planning.experiments import Point, experiment, plan_point
from ascakit.inference.planning.populations import Pilot, Population, Stated
from ascakit.inference.planning.resizing import replicated_unit
from ascakit.inference.resampling.draws import fixed_seed

_REPLICATES = (3, 5, 8, 12, 20)
_EFFECT_SCALES = (0, 0.5, 0.75, 1, 1.5, 2)
_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True, eq=False, repr=False)
class PowerCurve(Result):
    """The share of simulated experiments in which each term was significant.

    :func:`power_curve` makes one.

    Attributes
    ----------
    table : DataFrame
        A row for each term and point: ``term``, ``replicates`` (missing if the design is used as
        given), ``n_samples``, ``effect_scale``, ``effect_size``, ``power``, its 95% Wilson
        interval ``power_low`` to ``power_high``, and the test's ``method``.
    against : {"replicates", "effect_size"}
        The column that the curve varies.
    unit : str
        What ``replicates`` counts.
    effect_sizes : dict
        The size of each term and of the residuals, as stated or as estimated from the pilot.
    formula : str
    alpha, target : float
    n_repetitions : int
    seed : int
        Passing it as ``rng`` repeats the study.
    """

    table: pd.DataFrame
    against: str
    unit: str
    effect_sizes: dict[str, float]
    formula: str
    alpha: float
    target: float
    n_repetitions: int
    seed: int
    _reading: str

    @cached_property
    def required(self) -> dict[str, float | None]:
        """For each term, the smallest size tried from which the power stays at or above target."""
        smallest = {}
        for term, rows in self.table.groupby("term", sort=False):
            stays = (rows["power"] >= self.target)[::-1].cummin()[::-1]
            smallest[str(term)] = next(iter(rows[self.against][stays].tolist()), None)
        return smallest

    def _sections(self) -> Iterator[Section]:
        yield f"Power at alpha = {self.alpha:g}: {self.formula}"
        yield self._reading
        sizes = ", ".join(f"{name} {size:.3g}" for name, size in self.effect_sizes.items())
        yield f"{self.n_repetitions:,} simulated experiments at each point. Sizes: {sizes}."
        table = self.table.set_index(["term", "replicates"])
        yield table.drop(columns=["effect_scale", "method"])
        for term, size in self.required.items():
            if size is None:
                where = "at no size that was tried"
            elif self.against == "replicates":
                where = f"with {size} {self.unit}"
            else:
                where = f"at an effect size of {size:.3g}"
            yield f"{term} reaches {100 * self.target:g}% power {where}."
        yield f"Repeat with rng={self.seed}."


def _wilson(share: float, count: int) -> tuple[float, float]:
    """Return Wilson's 95% score interval for a binomial proportion."""
    z2_over_n = _Z**2 / count
    half = np.sqrt(z2_over_n * (share * (1 - share) + z2_over_n / 4))
    low, high = (share + z2_over_n / 2 + np.array([-half, half])) / (1 + z2_over_n)
    return float(np.clip(low, 0, share)), float(np.clip(high, share, 1))


def _table(points: Sequence[Point], power: Floats, count: int) -> pd.DataFrame:
    rows = [
        (
            term,
            point.replicates,
            len(point.rows),
            point.effect_scale,
            point.effect_scale * point.population.sizes.get(term, 0),
            share,
            *_wilson(share, count),
            point.methods[term],
        )
        for term, shares in zip(points[0].methods, power.T, strict=True)
        for point, share in zip(points, shares, strict=True)
    ]
    columns = ["term", "replicates", "n_samples", "effect_scale", "effect_size"]
    table = pd.DataFrame(rows, columns=[*columns, "power", "power_low", "power_high", "method"])
    return table.astype({"replicates": "Int64"})


def _several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _grid(replicates: Any, effect_scales: Any) -> tuple[Sequence[int | None], list[float]]:
    """Return the replicates and the effect scales to try, of which one is a single value."""
    if replicates is None and effect_scales is None:
        replicates = _REPLICATES
    counts = [] if replicates is None else _several(replicates)
    if effect_scales is None:
        effect_scales = 1 if isinstance(replicates, Iterable) else _EFFECT_SCALES
    sizes = sorted({check_count("replicates", count) for count in counts})
    scales = sorted(
        {simulation.check_size("an effect's scale", s) for s in _several(effect_scales)}
    )
    if not scales or (replicates is not None and not sizes) or min(len(sizes), len(scales)) > 1:
        raise InputError(
            "A curve varies either replicates= or effect_scales=. Give one of them some values, "
            "and the other one value or none."
        )
    return sizes or [None], scales


def _stated(
    design: Design, effects: Any, n_variables: Any, noise: Any, correlation: Any
) -> Population:
    if not effects or not isinstance(effects, Mapping):
        raise InputError(
            "State the sizes of some terms, as in effects={'A': 0.3}, or pass a pilot's model."
        )
    if simulation.check_size("the noise", 1.0 if noise is None else noise) == 0:
        raise InputError("noise=0 leaves nothing to test against. Give the residuals' SD.")
    return Stated(
        simulation.effect_sizes(design, effects) | {RESIDUALS: float(noise or 1)},
        check_count("n_variables", 50 if n_variables is None else n_variables),
        simulation.check_correlation(0 if correlation is None else correlation),
    )


def _source(
    formula: Any, design: Any, scale: Any, stated: dict[str, Any], options: dict[str, Any]
) -> tuple[Design, Population, Any]:
    """Return the design to resize, what its data are drawn from, and how they are scaled."""
    if not isinstance(formula, EffectModel):
        table = simulation.factorial(design, 3) if simulation.counts_levels(design) else design
        base = simulation.read_design(formula, table, options)
        return base, _stated(base, **stated), scale
    arguments = stated | options | {"design": design, "scale": scale}
    if extra := [name for name, value in arguments.items() if value is not None]:
        raise TypeError(f"A pilot's model settles {listing(extra)}. Leave that out.")
    if formula._hidden_slopes:
        raise InputError(
            "A simulation of this pilot would lack its random slopes, and overstate the power. If "
            "a slope is of one numeric column, name that in covariates= and fit again."
        )
    refuse_weights("power_curve", formula, "Fit the pilot without weights=.")
    pilot = formula.least_squares.tested
    # The pilot's data are scaled already. Only autoscaling can be repeated without harm.
    autoscaled = np.all(pilot.decomposition.scale_power == 1)
    return pilot.design, Pilot.of(pilot), "auto" if autoscaled else None


def _default_terms(design: Design, population: Population) -> list[str]:
    sized = {name: term for name, term in design.terms.items() if name in population.sizes}
    return [name for name in sized if not sized[name].random] or list(sized)


def power_curve(
    formula: str | Design | EffectModel,
    design: Any = None,
    *,
    effects: Mapping[str, float] | None = None,
    replicates: int | Iterable[int] | None = None,
    effect_scales: float | Iterable[float] | None = None,
    terms: str | Sequence[str] | None = None,
    unit: str | None = None,
    n_variables: int | None = None,
    noise: float | None = None,
    correlation: float | None = None,
    scale: Any = None,
    alpha: float = 0.05,
    target: float = 0.8,
    method: str = "auto",
    n_repetitions: int = 200,
    n_permutations: int = 199,
    rng: Seed = None,
    executor: Executor | None = None,
    progress: ProgressOption = "auto",
    **options: Any,
) -> PowerCurve:
    """Estimate the power of :func:`permutation_test`, against replicates or effect size.

    Parameters
    ----------
    formula : str, Design or EffectModel
        The planned model, or a pilot's fit, which brings its design, effects and variances.
    design : DataFrame or mapping
        A table of samples, or each factor's number of levels for a full factorial.
    effects : mapping
        The size of some terms, as for :func:`ascakit.datasets.simulate`: the root mean square of a
        fixed effect over all samples and variables, or the SD of a random one.
    replicates : int or sequence of int, optional
        The units in each group. The default is 3, 5, 8, 12 and 20, or with `effect_scales` the
        design as given. With one number, the curve runs over effect sizes.
    effect_scales : float or sequence of float, optional
        Multiples of the tested terms' effects. Other terms keep their sizes.
    terms : str or sequence of str, optional
        The terms to test. The default is the fixed terms of `effects`, or of the pilot.
    unit : str, optional
        The random term that `replicates` counts, or ``"Residuals"`` for the samples in a cell.
        The default is the outermost random factor, such as the subjects, or else the samples.
    n_variables, noise, correlation : optional
        Without a pilot: the number of responses (50), the residuals' SD (1) and the correlation
        between any two variables' residuals (0).
    scale : {None, "auto", "pareto"}
        Without a pilot: the scaling of the planned analysis.
    alpha, target : float
        The significance level, and the power that ``required`` looks for.
    method : str
        As for :func:`permutation_test`.
    n_repetitions, n_permutations : int
        The data sets at each point, and the draws in each test.
    rng : int or Generator, optional
        The source of randomness.
    executor : concurrent.futures.Executor, optional
        Runs the simulated experiments in parallel, with the same result for any number of workers.
    progress : {"auto", True, False}
        ``"auto"`` shows a bar after two seconds, in a terminal or a notebook.
    **options
        ``random``, ``fixed``, ``covariates``, ``ss_type`` and ``coding``, as for :func:`asca`.

    Returns
    -------
    PowerCurve

    See Also
    --------
    ascakit.datasets.simulate : One data set with effects of stated sizes.
    ascakit.viz.power_curve : Draws the result.

    Notes
    -----
    A pilot's effects hold estimation error, so each is shrunk by ``sqrt(1 - 1 / F)``. The
    intervals cover the simulation's error only, not the pilot's.

    References
    ----------
    Camacho & Sorochan Armstrong (2024), J. Chemometrics.

    Examples
    --------
    >>> import ascakit as ak
    >>> curve = ak.power_curve(
    ...     "A", {"A": 2}, effects={"A": 0.25}, replicates=[4, 16], n_repetitions=50, rng=0
    ... )
    >>> curve.required
    {'A': 16}
    """
    alpha, target = check_share("alpha", alpha), check_share("target", target)
    repetitions, seed = check_count("n_repetitions", n_repetitions), fixed_seed(rng)
    n_draws = check_count("n_permutations", n_permutations, least=int(np.ceil(1 / alpha)) - 1)
    counts, scales = _grid(replicates, effect_scales)
    stated = {
        "effects": effects,
        "n_variables": n_variables,
        "noise": noise,
        "correlation": correlation,
    }
    base, population, scale = _source(formula, design, scale, stated, options)
    unit = RESIDUALS if counts == [None] else replicated_unit(base, unit)
    untestable = formula._untestable if isinstance(formula, EffectModel) else {}
    default = [name for name in _default_terms(base, population) if name not in untestable]
    tested = default if terms is None else as_names(terms)
    exchangeable = not scale or population.n_variables == 1
    plans = {count: plan_point(base, unit, count, method, tested, exchangeable) for count in counts}
    points = [
        Point(population, *plans[count], count, factor, scale, n_draws)
        for count in counts
        for factor in scales
    ]
    run, numbers = partial(experiment, points, seed), range(len(points) * repetitions)
    p_values = list(repeated(run, numbers, "Simulated experiments", progress, executor))
    power = (np.reshape(p_values, (repetitions, len(points), -1)) <= alpha).mean(axis=0)
    return PowerCurve(
        _table(points, power, repetitions),
        "replicates" if len(scales) == 1 and counts != [None] else "effect_size",
        "samples per cell" if unit == RESIDUALS else f"levels of {unit} per group",
        population.sizes,
        base.formula,
        alpha,
        target,
        repetitions,
        seed,
        _reading=base.reading,
    )
