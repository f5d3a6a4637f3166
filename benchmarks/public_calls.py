"""Every public call, with the inputs on which `every_call.py` times it."""

import inspect
import io
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import ascakit as ak
import studies
from ascakit import preprocess, viz
from studies import Study

DRAWS = {"n_permutations": 199, "rng": 0}
FOLDER = tempfile.TemporaryDirectory()


def ten_factors(size: int) -> Study:
    """Return ten factors of two levels, with all their interactions of two."""
    levels = np.random.default_rng(0).integers(2, size=(128 * size, 10))
    design = pd.DataFrame(levels, columns=list("ABDEFGHJKL")).astype(str).radd("level ")
    return studies.measured(f"({' + '.join(design)}) ** 2", design, 200)


INPUTS = studies.INPUTS | {"ten factors": ten_factors}
SHAPES = ("small", "wide", "tall")
PLAIN = (*SHAPES, "subjects")
COMPLETE = (*PLAIN, "four factors", "ten factors", "levels", "complete subjects", "covariates")
DESIGNS = (*COMPLETE, "missing")
# Distances take the square of the samples, so "four factors" (to 1,079) stands in for tall data.
FEW_ROWS = ("small", "wide", "four factors")


@dataclass(frozen=True)
class Call:
    """A call, which takes the study or else the result of the call named `after`.

    It may take `patience` times the cap. One without `inputs` only prepares data for others.
    """

    run: Callable[[Any], Any]
    after: str | None = None
    inputs: tuple[str, ...] = PLAIN
    patience: float = 1


def of_model(function: Any, *arguments: Any, on: tuple[str, ...] = PLAIN, **options: Any) -> Call:
    """Describe a question about a fitted model."""
    return Call(lambda model: function(model, *arguments, **options), "asca", on)


def fit(
    method: Any, after: str | None = None, on: tuple[str, ...] = SHAPES, **options: Any
) -> Call:
    """Describe a call that takes responses, a formula and a design."""
    return Call(partial(Study.fit, method=method, **options), after, on)


def of_tables(function: Any, after: str | None = None, **options: Any) -> Call:
    """Describe a call that takes responses and a design."""
    return Call(lambda study: function(study.responses, study.design, **options), after, SHAPES)


def drawn(function: Any, *arguments: Any, **options: Any) -> None:
    """Draw a plot and save it as a PNG, because matplotlib does most of its work only then."""
    try:
        function(*arguments, **options)
        plt.gcf().savefig(io.BytesIO(), format="png")
    finally:
        plt.close("all")


def plot(name: str, after: str, *arguments: Any, on: tuple[str, ...] = SHAPES) -> dict[str, Call]:
    """Describe the plot of a result."""
    function = getattr(viz, name)
    return {f"viz.{name}": Call(lambda result: drawn(function, result, *arguments), after, on)}


def saved(result: Any) -> Path:
    """Save a result, in place of the one before."""
    ak.save(result, path := Path(FOLDER.name, "result"))
    return path


def as_counts(study: Study) -> Study:
    """Draw counts of about 20, which keep the effects and are overdispersed."""
    means = np.exp(study.responses / 2 - 7)
    return replace(study, responses=np.random.default_rng(0).poisson(means))


def with_non_detects(study: Study) -> Study:
    """Blank the lowest tenth of each variable."""
    low = study.responses < np.quantile(study.responses, 0.1, axis=0)
    return replace(study, responses=np.where(low, np.nan, study.responses))


def as_spectra(study: Study) -> Study:
    """Add a shape that all samples share."""
    shape = 10 * np.sin(np.linspace(0, 9, study.responses.shape[1]))
    return replace(study, responses=study.responses + shape)


def with_subjects(study: Study) -> Study:
    """Follow each replicate of A over the levels of B, unless there are subjects already."""
    if "S" in study.design:
        return study
    subject = study.design["A"].astype(str) + study.design.groupby(["A", "B"]).cumcount().astype(
        str
    )
    return replace(study, formula="A * B + (1|S)", design=study.design.assign(S=subject))


def with_runs(study: Study) -> Study:
    """Give the samples a run order in two batches, with a QC in every fifth place."""
    run = np.arange(len(study.design))
    design = study.design.assign(run=run, batch=2 * run // len(run), qc=run % 5 == 0)
    return replace(study, design=design)


def with_qc(function: Any, **options: Any) -> Call:
    """Describe a call that takes responses, a design and the QCs among them."""
    return Call(
        lambda s: function(s.responses, s.design, qc=s.design["qc"], **options), "runs", SHAPES
    )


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


def preprocessed(name: str, study: Study) -> Any:
    """Fit with one step or scaling."""
    from sklearn.preprocessing import MinMaxScaler

    width = study.responses.shape[1]
    arguments = {
        "Blocks": [{"first": range(width // 2), "second": range(width // 2, width)}],
        "Function": [np.log],
        "InternalStandard": [0],
        "Ranges": [[(2, width - 2)]],
        "ReferenceSD": [{"A": "A1"}],
        "Transformer": [MinMaxScaler()],
        "WithinLevels": ["B"],
    }
    step = getattr(preprocess, name)(*arguments.get(name, []))
    return study.fit(ak.asca, **{"scale" if name in SCALINGS else "preprocess": step})


SCALINGS = ["Auto", "Blocks", "Pareto", "Range", "ReferenceSD", "ResidualSD"]
STEPS = [name for name in preprocess.__all__ if name[0].isupper() and name != "Pipeline"]

MODELS = {
    "asca, weights": Call(
        lambda s: s.fit(ak.asca, weights=1 + np.arange(len(s.design)) % 5), inputs=PLAIN
    ),
    "asca, voom": fit(ak.asca, "counts", preprocess=["tmm", "logcpm"], weights="voom"),
    "asca, censored": fit(ak.asca, "non-detects", missing="censored"),
    "asca, imputed": fit(ak.asca, "non-detects", missing="impute"),
    "glm_asca": fit(ak.glm_asca, "counts"),
    "rebalanced_asca": fit(ak.rebalanced_asca, on=(*SHAPES, "four factors")),
    "rm_asca": fit(ak.rm_asca, "with subjects", PLAIN),
    "limm_pca": fit(ak.limm_pca, "with subjects", PLAIN, n_components=5),
}
OF_EVERY_MODEL = {
    "permutation_test": partial(ak.permutation_test, terms="A", **DRAWS),
    "anova": ak.anova,
    "save": saved,
}

CALLS: dict[str, Call] = {
    "counts": Call(as_counts, inputs=()),
    "non-detects": Call(with_non_detects, inputs=()),
    "with subjects": Call(with_subjects, inputs=()),
    "spectra": Call(as_spectra, inputs=()),
    "runs": Call(with_runs, inputs=()),
    "Design": Call(lambda s: ak.Design(s.formula, s.design), inputs=DESIGNS),
    "factorial": Call(lambda s: ak.datasets.factorial({"A": 4}, len(s.design) // 4)),
    "load_nutrimouse": Call(lambda _: ak.datasets.load_nutrimouse(), inputs=("small",)),
    "load_oats": Call(lambda _: ak.datasets.load_oats(), inputs=("small",)),
    "simulate": Call(
        lambda s: ak.datasets.simulate(
            s.formula, s.design, effects={"A": 1}, n_variables=s.responses.shape[1], rng=0
        )
    ),
    "asca": fit(ak.asca, on=tuple(INPUTS)),
    "Pipeline": Call(lambda _: preprocess.Pipeline(["pqn", "log"], "auto"), inputs=("small",)),
    **{name: Call(partial(preprocessed, name), "spectra", SHAPES) for name in STEPS},
    "average_replicates": of_tables(preprocess.average_replicates, "with subjects", by="S"),
    "correct_drift": with_qc(preprocess.correct_drift, order="run", batch="batch"),
    "filter_variables": with_qc(preprocess.filter_variables, max_rsd=30, min_detected=0.8),
    "filter_variables, counts": of_tables(
        preprocess.filter_variables, "counts", group="A", min_count=10
    ),
    "pca": of_tables(ak.pca),
    "repr": of_model(repr, on=DESIGNS),
    "effect": Call(lambda model: model.effect("A"), "asca", tuple(INPUTS)),
    "sca": Call(lambda model: model.sca("A"), "asca", tuple(INPUTS)),
    "sca, residuals": Call(lambda model: model.sca("Residuals"), "asca", DESIGNS),
    "transform": of_model(lambda model: model.transform(model.responses.values, "A")),
    "marginal_means": of_model(lambda model: model.marginal_means("A")),
    "permutation_test": of_model(ak.permutation_test, n_permutations=999, rng=0, on=tuple(INPUTS)),
    "anova": of_model(ak.anova, on=DESIGNS),
    "pairwise": of_model(ak.pairwise, "A", **DRAWS, on=DESIGNS),
    "pairwise, hsd": of_model(ak.pairwise, "A", method="hsd", variable=0, on=DESIGNS),
    "pairwise, component": of_model(ak.pairwise, "A", method="hsd", component=1, **DRAWS),
    "bootstrap": of_model(ak.bootstrap, "A", n_resamples=50, rng=0, on=DESIGNS),
    "jackknife": of_model(ak.jackknife, "A", folds=10),
    "jackknife, leave one out": of_model(
        lambda model: ak.jackknife(model, "A", folds=len(model.design)), on=(*SHAPES, "covariates")
    ),
    "cross_validated_scores": of_model(ak.cross_validated_scores, "A", on=(*PLAIN, "covariates")),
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
    # Its groups come from the correlations of all pairs of variables, which rules out wide data.
    "gasca": of_model(ak.gasca, "A", threshold=0.3, on=("small", "tall", "subjects")),
    "parafasca": of_model(ak.parafasca, "A:B", 2, rng=0),
    "anova_pls": of_model(ak.anova_pls, "A"),
    "cross_validate": Call(partial(ak.cross_validate, folds=5, rng=0), "anova_pls"),
    "manova": of_model(ak.manova, "auto", **DRAWS),
    "pc_anova": of_model(ak.pc_anova),
    "rep_asca": Call(repeatability),
    "permanova": fit(ak.permanova, on=FEW_ROWS, metric="braycurtis", **DRAWS),
    "pcoa": fit(ak.pcoa, on=FEW_ROWS, metric="braycurtis", n_components=2),
    "anosim": Call(partial(by_group, ak.anosim), inputs=FEW_ROWS),
    "dispersion": Call(partial(by_group, ak.dispersion), inputs=SHAPES),
    "prc": Call(lambda s: s.follow(ak.prc, independent="S" not in s.design, **DRAWS)),
    "smart": Call(lambda s: s.follow(ak.smart)),
    "msca": replace(of_tables(ak.msca, "with subjects", subject="S"), inputs=PLAIN),
    "multilevel_anova": Call(one_response),
    "save": of_model(saved),
    "load": Call(ak.load, "saved"),
    "saved": Call(lambda model: saved(model).rename(Path(FOLDER.name, str(id(model)))), "asca", ()),
    **MODELS,
    **{
        f"{name}, after {model}": Call(function, model, SHAPES)
        for model in MODELS
        for name, function in OF_EVERY_MODEL.items()
    },
    "gllr_test": Call(partial(ak.gllr_test, n_resamples=19, rng=0), "limm_pca"),
    "viz.profiles": of_tables(partial(drawn, viz.profiles), color="A"),
    **plot("scores", "sca", on=(*PLAIN, "levels")),
    **plot("score_matrix", "sca"),
    **plot("score_profile", "sca"),
    **plot("trajectories", "smart"),
    **plot("loadings", "sca", on=(*SHAPES, "DataFrame")),
    **plot("biplot", "sca"),
    **plot("scree", "sca"),
    **plot("mspc", "sca, residuals"),
    **plot("contributions", "asca", 0),
    **plot("interaction", "asca", "A:B", 0),
    **plot("percent", "asca"),
    **plot("overview", "asca"),
    **plot("heatmap", "asca", range(20)),
    **plot("cell_counts", "Design", on=(*SHAPES, "four factors", "levels")),
    **plot("hasse", "Design", on=(*PLAIN, "four factors")),
    **plot("null_distribution", "permutation_test", "A"),
    **plot("anova", "anova", "A"),
    **plot("volcano", "anova", "A"),
    **plot("variance_shares", "anova"),
    **plot("regions", "regions"),
    **plot("pairwise", "pairwise", on=(*SHAPES, "levels")),
    **plot("bootstrap", "bootstrap"),
    **plot("vasca", "vasca"),
    **plot("qq", "diagnose"),
    **plot("spread", "diagnose"),
    **plot("drift", "diagnose"),
    **plot("power_curve", "power_curve"),
    **plot("modes", "parafasca"),
    **plot("vip", "anova_pls"),
    **plot("validation", "cross_validate"),
    **plot("confusion", "cross_validate"),
    **plot("response_curves", "prc"),
    **plot("anova_display", "multilevel_anova", on=PLAIN),
    **plot("shrinkage", "multilevel_anova", on=PLAIN),
    **plot("dispersion", "dispersion"),
    **plot("reduction", "rep_asca"),
    "tables": Call(partial(ak.tables, rng=0), "asca", SHAPES, patience=4),
    "report": Call(
        partial(ak.report, path=Path(FOLDER.name, "report.html"), rng=0),
        "asca",
        (*SHAPES, "four factors"),
        patience=4,
    ),
}


def uncovered() -> list[str]:
    """List the public functions that no call times. Classes are results, but for the steps."""
    packages = [ak, *(p for name in ak.__all__ if inspect.ismodule(p := getattr(ak, name)))]
    public = {
        "viz." * (package is viz) + name
        for package in packages
        for name in package.__all__
        if inspect.isfunction(getattr(package, name)) or package is preprocess or name == "Design"
    }
    return sorted(public - {name.split(",")[0] for name, call in CALLS.items() if call.inputs})
