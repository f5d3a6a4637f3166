"""Check the sampler of the multilevel ANOVA: its calibration, and its answers and speed by PyMC's.

python benchmarks/multilevel.py calibration
python benchmarks/multilevel.py pymc        # after: pip install pymc
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import ascakit as ak
from ascakit.inference.bayes import HalfT, StudentT, ess
from result_tables import write_table
from timing import hardware, markdown_table, three_digits, versions

SPLIT_PLOT = "variety * nitrogen + (1|block/variety)"
N_RANKS = 100


def designs() -> dict[str, tuple[str, pd.DataFrame]]:
    """Return the formula and the table of each design that is calibrated."""
    oats = ak.datasets.load_oats().design
    two_by_two = pd.DataFrame({"A": list("aaaaaabbbbbb"), "B": list("xxxyyy") * 2})
    return {
        "2 x 2, 3 replicates": ("A * B", two_by_two),
        "Oats split plot": (SPLIT_PLOT, oats),
        "Oats, 15 plots lost": (SPLIT_PLOT, oats.drop(index=oats.index[::5])),
        "6 x 4, unreplicated": ("block * nitrogen", oats[oats["variety"] == "Victory"]),
    }


def calibration_ranks(formula: str, table: pd.DataFrame, count: int, seed: int) -> pd.DataFrame:
    """Simulate data sets from the prior, and rank each true value among 99 posterior draws."""
    rng, design = np.random.default_rng(seed), ak.Design(formula, table, ss_type=2)
    sigma = {name: np.abs(rng.standard_t(3, count)) for name in [*design.terms, "Residuals"]}
    means = np.tile(rng.standard_t(3, count), (len(table), 1))
    y = means + sigma["Residuals"] * rng.normal(size=means.shape)
    for name, term in design.terms.items():
        levels = design.levels(term.factors)
        effects = (sigma[name] * rng.normal(size=(levels.max() + 1, count)))[levels]
        y += effects
        means += 0 if term.random else effects
    priors = {**dict.fromkeys(sigma, HalfT(3, 1)), "Intercept": StudentT(3, 0, 1)}
    with warnings.catch_warnings():
        # Chains this short need not reach the ESS that a report asks for.
        warnings.filterwarnings("ignore", "The chains", RuntimeWarning)
        fit = ak.multilevel_anova(
            y, design, priors=priors, n_chains=2, n_draws=495, max_thinning=1, rng=rng
        )
    drawn, cells = fit.sigma[::10], fit.cell_means[::10]
    first_cell = tuple(table.iloc[0][cells.columns.names[1:]])
    ranks = {name: (drawn.xs(name, axis=1, level=1) < true).sum() for name, true in sigma.items()}
    ranks["cell mean"] = (cells[[(i, *first_cell) for i in range(count)]] < means[0]).sum()
    return pd.DataFrame({name: rank.to_numpy() for name, rank in ranks.items()})


def uniformity(ranks: pd.DataFrame) -> pd.Series:
    """Return each quantity's chi-square p-value for equal counts in ten bins of ranks."""
    bins = ranks * 10 // N_RANKS
    return bins.apply(lambda column: stats.chisquare(np.bincount(column, minlength=10)).pvalue)


def calibration(count: int) -> None:
    """Write the results of simulation-based calibration (Talts et al. 2018)."""
    rows = []
    for seed, (name, (formula, table)) in enumerate(designs().items()):
        ranks = calibration_ranks(formula, table, count, seed)
        covered = ((ranks >= 5) & (ranks < N_RANKS - 5)).mean()
        span = f"{covered.min():.1%} to {covered.max():.1%}"
        row = {"Design": name, "Quantities": ranks.shape[1], "Smallest p": uniformity(ranks).min()}
        rows.append(row | {"90% intervals cover": span, "Runs": count})
    write_table("multilevel", rows, decimals=3)


def pymc_sigma(y: pd.Series, design: ak.Design, n_draws: int) -> tuple[np.ndarray, float]:
    """Return PyMC's terms x chains x draws of the SDs, and its CPU seconds after compiling."""
    import pymc as pm

    with pm.Model():
        sigma = pm.HalfStudentT("sigma", nu=3, sigma=1, shape=len(design.terms) + 1)
        mean = pm.StudentT("intercept", nu=3, mu=0, sigma=10)
        for i, term in enumerate(design.terms.values()):
            levels = design.levels(term.factors)
            mean = mean + sigma[i] * pm.Normal(f"z{i}", shape=int(levels.max()) + 1)[levels]
        pm.Normal("y", mean, sigma[-1], observed=((y - y.mean()) / y.std()).to_numpy())
        clock: list[float] = []
        trace = pm.sample(
            n_draws,
            tune=500,
            chains=2,
            cores=1,
            target_accept=0.9,
            random_seed=0,
            progressbar=False,
            compute_convergence_checks=False,
            callback=lambda **_: clock.append(time.process_time()),
        )
    print(f"PyMC had {int(trace.sample_stats['diverging'].sum())} divergent transitions.")
    return np.moveaxis(trace.posterior["sigma"].to_numpy(), -1, 0) * y.std(), clock[-1] - clock[0]


def median_error(chains: np.ndarray) -> float:
    """Return the Monte Carlo standard error of the median."""
    step = 0.5 / np.sqrt(ess(chains))
    return float(np.ptp(np.quantile(chains, [0.5 - step, 0.5 + step])) / 2)


def against_pymc(n_draws: int) -> None:
    """Print both samplers' SDs for the oats split plot, and their effective draws per second."""
    oats = ak.datasets.load_oats()
    for _ in range(2):  # the first run imports SciPy
        start = time.process_time()
        fit = ak.multilevel_anova(oats.responses, SPLIT_PLOT, oats.design, rng=0)
        seconds = time.process_time() - start
    ours = fit.sigma.to_numpy().T.reshape(len(fit.summary), 8, -1)
    theirs, their_seconds = pymc_sigma(oats.responses["yield"], fit.design, n_draws)
    rows = []
    for term, *pair in zip(fit.summary.index, ours, theirs, strict=True):
        quantiles = [np.quantile(chains, [0.5, 0.025, 0.975]) for chains in pair]
        z = (quantiles[0][0] - quantiles[1][0]) / np.hypot(*map(median_error, pair))
        rows.append(
            [term, *("{:.1f} ({:.1f} to {:.1f})".format(*q) for q in quantiles), f"{z:.1f}"]
        )
    print(markdown_table(["sigma", "ascakit", "PyMC", "Difference / its SE"], rows), end="\n\n")
    runs = {"ascakit": (ess(ours).min(), seconds), "PyMC": (ess(theirs).min(), their_seconds)}
    rows = [[name, *map(three_digits, (n, t, n / t))] for name, (n, t) in runs.items()]
    print(markdown_table(["Sampler", "Smallest ESS", "CPU seconds", "ESS per second"], rows))
    print(versions("numpy", "pymc"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("check", choices=["calibration", "pymc"])
    parser.add_argument("--data-sets", type=int, default=1000, help="for each design")
    parser.add_argument("--draws", type=int, default=2000, help="for each of PyMC's two chains")
    options = parser.parse_args()
    print(hardware(), end="\n\n")
    if options.check == "calibration":
        calibration(options.data_sets)
    else:
        against_pymc(options.draws)
