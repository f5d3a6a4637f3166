"""Time every public call on several inputs, and again on ten times as much data.

Prints a Markdown table of seconds. It is a search for gaps, so each call runs once, on one
thread, and resampling calls make few draws. The cap on a call's time needs a Unix.
"""

import argparse
import cProfile
import io
import pstats
import re
import signal
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from threadpoolctl import threadpool_limits

import ascakit as ak
from ascakit import viz
from studies import INPUTS, Study
from timing import hardware, three_digits, time_once, versions

DRAWS = {"n_permutations": 199, "rng": 0}
LATE_IMPORTS = ["scipy.stats", "scipy.sparse.linalg", "jinja2"]
STEPS = ["log", "clr", "pqn", "snv", "rank", "boxcox", "yeojohnson"]


SHAPES = ("small", "wide", "tall")
COMPLETE = (*SHAPES, "four factors", "levels", "subjects", "complete subjects", "covariates")
DESIGNS = (*COMPLETE, "missing")
PLAIN = (*SHAPES, "subjects")
LARGE = ("wide", "tall")
# The cap cannot interrupt LAPACK, which would take long over the distances of tall data.
FEW_ROWS = ("small", "wide", "four factors")


@dataclass(frozen=True)
class Call:
    """A public call, which takes the study or else the result of the call named `after`.

    It may take `patience` times the cap.
    """

    run: Callable[[Any], Any]
    after: str | None = None
    inputs: tuple[str, ...] = PLAIN
    patience: float = 1


def of_model(function: Any, *arguments: Any, on: tuple[str, ...] = PLAIN, **options: Any) -> Call:
    """Describe a question about a fitted model."""
    return Call(lambda model: function(model, *arguments, **options), "asca", on)


def plot(name: str, after: str, *arguments: Any, on: tuple[str, ...] = LARGE) -> dict[str, Call]:
    """Describe a plot, saved as a PNG because matplotlib does most of its work only then."""

    def draw(result: Any) -> None:
        getattr(viz, name)(result, *arguments)
        plt.gcf().savefig(io.BytesIO(), format="png")
        plt.close("all")

    return {f"viz.{name}": Call(draw, after, on)}


def write_report(model: Any) -> None:
    """Write a report and discard it."""
    with tempfile.TemporaryDirectory() as folder:
        ak.report(model, Path(folder, "report.html"))


def power(study: Study) -> Any:
    """Simulate the study's own design four times at each of the default sizes."""
    width = study.responses.shape[1]
    options = {"effects": {"A": 0.1}, "n_variables": width, "n_repetitions": 4, "rng": 0}
    return ak.power_curve(study.formula, study.design, **options)


def repeatability(study: Study) -> Any:
    """Take the first 12 samples as three repeats of four."""
    repeats = study.responses[:12]
    return study.fit(ak.rep_asca, repeats=repeats, sample=list("wxyz") * 3, reduce=1)


def by_group(function: Any, study: Study) -> Any:
    """Compare the groups of A by their distances."""
    return function(study.responses, "A", study.design, **DRAWS)


def one_response(study: Study) -> Any:
    """Fit the multilevel model of the first response."""
    return ak.multilevel_anova(study.responses[:, 0], study.formula, study.design, rng=0)


CALLS: dict[str, Call] = {
    "Design": Call(lambda s: ak.Design(s.formula, s.design), inputs=DESIGNS),
    "simulate": Call(lambda s: ak.datasets.simulate(s.formula, s.design, effects={"A": 1}, rng=0)),
    "asca": Call(lambda s: s.fit(ak.asca), inputs=tuple(INPUTS)),
    **{
        f"asca, {step}": Call(partial(Study.fit, method=ak.asca, preprocess=step), inputs=LARGE)
        for step in STEPS
    },
    "repr": of_model(repr, on=DESIGNS),
    "effect": Call(lambda model: model.effect("A"), "asca", tuple(INPUTS)),
    "sca": Call(lambda model: model.sca("A"), "asca", tuple(INPUTS)),
    "sca, residuals": Call(lambda model: model.sca("Residuals"), "asca", DESIGNS),
    "permutation_test": of_model(ak.permutation_test, n_permutations=999, rng=0, on=tuple(INPUTS)),
    "anova": of_model(ak.anova, on=DESIGNS),
    "pairwise": of_model(ak.pairwise, "A", **DRAWS, on=DESIGNS),
    "pairwise, hsd": of_model(ak.pairwise, "A", method="hsd", variable=0, on=DESIGNS),
    "pairwise, component": of_model(ak.pairwise, "A", method="hsd", component=1, **DRAWS),
    "bootstrap": of_model(ak.bootstrap, "A", n_resamples=50, rng=0, on=DESIGNS),
    "jackknife": of_model(ak.jackknife, "A", folds=10),
    "cross_validated_scores": of_model(ak.cross_validated_scores, "A"),
    "vasca": of_model(ak.vasca, "A", **DRAWS, on=COMPLETE),
    "anova, moderated": of_model(ak.anova, moderate="trend", on=DESIGNS),
    "anova, max-T": of_model(ak.anova, "max_t", **DRAWS),
    "regions": of_model(ak.regions, "A", **DRAWS, on=DESIGNS),
    "contrast_test": of_model(ak.contrast_test, "A + A:B", **DRAWS, on=DESIGNS),
    "set_test": of_model(ak.set_test, "A", {i: range(i, 20) for i in range(10)}, **DRAWS),
    "effect_sizes": of_model(ak.effect_sizes, on=DESIGNS),
    "diagnose": of_model(ak.diagnose, on=DESIGNS),
    "contributions": of_model(ak.contributions, 0),
    "mean_intervals": of_model(ak.mean_intervals, "A", 0),
    "power_curve": Call(power),
    "apca": of_model(ak.apca, "A"),
    "partial_rda": of_model(ak.partial_rda, "A"),
    "gasca": of_model(ak.gasca, "A", threshold=0.3, on=("small", "subjects")),
    "parafasca": of_model(ak.parafasca, "A:B", 2, rng=0),
    "anova_pls": of_model(ak.anova_pls, "A"),
    "cross_validate": Call(partial(ak.cross_validate, folds=5, rng=0), "anova_pls"),
    "manova": of_model(ak.manova, "auto", **DRAWS),
    "pc_anova": of_model(ak.pc_anova),
    "rebalanced_asca": Call(lambda s: s.fit(ak.rebalanced_asca), inputs=(*SHAPES, "four factors")),
    "rep_asca": Call(repeatability),
    "permanova": Call(lambda s: s.fit(ak.permanova, metric="braycurtis", **DRAWS), inputs=FEW_ROWS),
    "pcoa": Call(lambda s: s.fit(ak.pcoa, metric="braycurtis", n_components=2), inputs=FEW_ROWS),
    "anosim": Call(partial(by_group, ak.anosim), inputs=FEW_ROWS),
    "dispersion": Call(partial(by_group, ak.dispersion), inputs=SHAPES),
    "prc": Call(lambda s: s.follow(ak.prc, independent="S" not in s.design, **DRAWS)),
    "smart": Call(lambda s: s.follow(ak.smart)),
    "msca": Call(lambda s: ak.msca(s.responses, s.design, subject="S"), inputs=("subjects",)),
    "rm_asca": Call(lambda s: s.fit(ak.rm_asca), inputs=("subjects",)),
    "limm_pca": Call(lambda s: s.fit(ak.limm_pca, n_components=5), inputs=("subjects",)),
    "gllr_test": Call(partial(ak.gllr_test, n_resamples=19, rng=0), "limm_pca", ("subjects",)),
    "multilevel_anova": Call(one_response, inputs=("tall", "subjects")),
    **plot("scores", "sca", on=(*LARGE, "levels", "subjects")),
    **plot("score_matrix", "sca", on=("tall",)),
    **plot("score_profile", "sca", on=("tall",)),
    **plot("trajectories", "smart", on=("tall",)),
    **plot("loadings", "sca", on=("wide", "DataFrame")),
    **plot("biplot", "sca"),
    **plot("scree", "sca", on=("wide",)),
    **plot("mspc", "sca, residuals", on=("tall",)),
    **plot("contributions", "asca", 0),
    **plot("interaction", "asca", "A:B", 0),
    **plot("percent", "asca", on=("wide",)),
    **plot("overview", "asca", on=("wide",)),
    **plot("cell_counts", "Design", on=("four factors", "levels")),
    **plot("hasse", "Design", on=("four factors", "subjects")),
    **plot("null_distribution", "permutation_test", "A", on=("small",)),
    **plot("anova", "anova", "A", on=("wide",)),
    **plot("volcano", "anova", "A", on=("wide",)),
    **plot("variance_shares", "anova", on=("wide",)),
    **plot("regions", "regions", on=("wide",)),
    **plot("pairwise", "pairwise", on=("levels",)),
    **plot("bootstrap", "bootstrap", on=("wide",)),
    **plot("vasca", "vasca", on=("wide",)),
    **plot("qq", "diagnose", on=("tall",)),
    **plot("spread", "diagnose", on=("tall",)),
    **plot("drift", "diagnose", on=("tall",)),
    **plot("power_curve", "power_curve", on=("small",)),
    **plot("modes", "parafasca", on=("wide",)),
    **plot("vip", "anova_pls", on=("wide",)),
    **plot("validation", "cross_validate", on=("small",)),
    **plot("confusion", "cross_validate", on=("small",)),
    **plot("response_curves", "prc", on=("tall",)),
    **plot("anova_display", "multilevel_anova", on=("subjects",)),
    **plot("shrinkage", "multilevel_anova", on=("subjects",)),
    "report": Call(write_report, "asca", (*LARGE, "four factors"), patience=4),
}


class OverCapError(BaseException):
    """A call used up its time. No ``except Exception`` on the way up can swallow it."""


@contextmanager
def capped(seconds: float) -> Iterator[None]:
    """Interrupt the block after some CPU time."""

    def interrupt(*_: object) -> None:
        raise OverCapError

    signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def argument(name: str | None, study: Study, cap: float) -> Any:
    """Return the result of a call, making it if need be, or the study for None."""
    if name is None:
        return study
    if name not in study.results:
        study.results[name] = None
        given = argument(CALLS[name].after, study, cap)
        with capped(cap):
            study.results[name] = CALLS[name].run(given)
    if study.results[name] is None:
        raise LookupError(name)
    return study.results[name]


def peak_megabytes(job: Callable[[], None]) -> float:
    """Return the most memory that a job held, LAPACK's workspaces aside."""
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def profiled_seconds(job: Callable[[], None]) -> float:
    """Print where a job spends its time, even if it is interrupted."""
    profile = cProfile.Profile()
    try:
        return profile.runcall(time_once, job)
    finally:
        pstats.Stats(profile).sort_stats("cumulative").print_stats("ascakit|linalg", 25)


MEASURES = {"time": time_once, "memory": peak_megabytes, "profile": profiled_seconds}


def cell(name: str, study: Study, options: argparse.Namespace) -> float | str:
    """Measure one call on one study, or say why there is no figure."""
    call = CALLS[name]
    cap = options.cap * call.patience
    try:
        given = argument(call.after, study, options.cap)
    except (LookupError, OverCapError):
        return "no input"

    def job() -> None:
        study.results[name] = None
        with capped(cap):
            study.results[name] = call.run(given)

    try:
        return MEASURES[options.measure](job)
    except OverCapError:
        return f"over {cap:g} s"
    except (ValueError, ArithmeticError) as error:
        return f"{type(error).__name__}: {str(error)[:30]}"


def rows(options: argparse.Namespace) -> Iterator[list[str]]:
    """Yield a row for each chosen call on each of its chosen inputs."""
    for label in options.inputs:
        studies = [INPUTS[label](size) for size in options.sizes]
        for name, call in CALLS.items():
            if label in call.inputs and re.fullmatch(options.calls, name):
                cells = [cell(name, study, options) for study in studies]
                shown = [c if isinstance(c, str) else three_digits(c) for c in cells]
                complete = all(isinstance(c, float) and c > 0 for c in cells) and len(cells) > 1
                yield [label, name, *shown, f"{cells[-1] / cells[0]:.1f}" if complete else ""]


def main() -> None:
    """Run the sweep and print its table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", default=".*", help="a regular expression for the whole name")
    parser.add_argument("--inputs", nargs="+", choices=list(INPUTS), default=list(INPUTS))
    parser.add_argument("--sizes", nargs="+", type=int, default=[1, 10])
    parser.add_argument("--cap", type=float, default=1.5, help="CPU seconds for one call")
    parser.add_argument("--measure", choices=list(MEASURES), default="time")
    options = parser.parse_args()
    plt.switch_backend("agg")
    unit = "MB" if options.measure == "memory" else "s"
    header = ["input", "call", *(f"{unit} at size {size}" for size in options.sizes), "growth"]
    with threadpool_limits(1):
        for module in LATE_IMPORTS:
            import_module(module)
        for row in chain([header, ["---"] * len(header)], rows(options)):
            print(f"| {' | '.join(row)} |", flush=True)
    print(f"\n- Hardware: {hardware()}")
    print(f"- Software: {versions('ascakit', 'numpy', 'scipy', 'pandas', 'matplotlib')}")


if __name__ == "__main__":
    main()
