"""The methods paragraph of a paper: what was done to this model, and nothing else."""

import platform
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from typing import Any

from ascakit._checks import counted
from ascakit.design import Design
from ascakit.design.design import SS_TYPES
from ascakit.design.terms import RESIDUALS
from ascakit.factorize import EffectModel
from ascakit.factorize.censored.model import CensoredModel
from ascakit.factorize.glm.model import GLMModel
from ascakit.factorize.mixed.fitted import MixedModel
from ascakit.factorize.rebalanced import RebalancedModel
from ascakit.factorize.weighted import WeightedModel
from ascakit.inference.permutation import PermutationTest
from ascakit.inference.resampling.terms import Outcome
from ascakit.methods.limm_pca import LiMMPCA
from ascakit.preprocess import normalisation, spectra, transforms
from ascakit.preprocess.counts import TMM, LogCPM
from ascakit.preprocess.pipeline import Pipeline
from ascakit.reporting.analysis import FOLLOW_UP_DRAWS, Analysis, is_voom

_ASCA = "ANOVA-simultaneous component analysis (ASCA; Smilde et al., 2005)"
_STEP_SOURCES = {
    normalisation.CLR: "Aitchison, 1986",
    normalisation.PQN: "Dieterle et al., 2006",
    normalisation.SavitzkyGolay: "Savitzky and Golay, 1964",
    normalisation.SNV: "Barnes et al., 1989",
    spectra.EMSC: "Martens and Stark, 1991",
    spectra.MSC: "Geladi et al., 1985",
    TMM: "Robinson and Oshlack, 2010",
    transforms.BoxCox: "Box and Cox, 1964",
    transforms.GLog: "Durbin and Rocke, 2003",
    transforms.YeoJohnson: "Yeo and Johnson, 2000",
}
_TESTS = {
    "unconstrained": "a permutation test (Anderson and ter Braak, 2003)",
    "constrained": "a restricted permutation test (Anderson and ter Braak, 2003)",
    "residual": "a permutation test of reduced-model residuals (Freedman and Lane, 1983)",
    "marginalized": "a marginalized permutation test",
    "rotation": "a rotation test (Langsrud, 2005)",
    "robust": "the robust test",
}
_STATISTICS = {"f": " of F", "ss": " of the sum of squares"}
_ROBUST = (
    "The robust test is ascakit's own construction, not a published method, and is defined in its "
    "documentation. It allows for unequal variances by leaving each sample's product with itself "
    "out of the sum of squares (Chen and Qin, 2010)."
)
_SCORE = (
    "This score test is ascakit's own construction, not a published method, and is defined in its "
    "documentation. It permutes the Pearson residuals of the model without the term and without "
    "the interactions that contain it, and adds up the variables' score statistics."
)
_LIBRARIES = ("NumPy", "SciPy", "pandas")


def in_words(names: Iterable[str]) -> str:
    """Write "a, b and c"."""
    *first, last = names
    return " and ".join(filter(None, [", ".join(first), last]))


def _factors(design: Design) -> str:
    def described(row: Any) -> str:
        details = [row.read_as]
        if row.n_levels:
            details.append(
                f"{row.n_levels:,} levels" + f" within {row.nested_in}" * bool(row.nested_in)
            )
            details += [f"{row.coding} coding"] * (row.coding != "sum")
        return f"{row.Index} ({', '.join(details)})"

    state = "balanced" if design.balanced else "unbalanced"
    return f"The design was {state}, with {in_words(map(described, design.factors.itertuples()))}."


def _preprocessing(pipeline: Pipeline, learned: Iterable[tuple[Any, Any]] = ()) -> str:
    """Word the steps with their sources, to follow "the data were"."""
    estimated = {id(step): value for step, value in learned}
    steps = []
    for step in pipeline.steps:
        words, source = str(step), _STEP_SOURCES.get(type(step))
        if isinstance(step, LogCPM):
            words = f"converted to {words}"
            source = "Robinson and Oshlack, 2010; " * step.tmm + "Law et al., 2014"
        if isinstance(step, transforms.GLog) and (transition := estimated.get(id(step))):
            words += f" with an estimated c = {transition:.3g}"
        steps.append(words + f" ({source})" * bool(source))
    scalings = [str(scaling) for scaling in pipeline.scalings]
    return in_words([*steps, "mean-centred"]) + (f", with {in_words(scalings)}" if scalings else "")


def _glm(model: GLMModel) -> Iterator[str]:
    family, offset = model._family, ", and an offset for each sample" * bool(model.offset.any())
    yield (
        f"Each variable was fitted by a {family.name} generalised linear model with a "
        f"{family.link} link{offset}, and its {SS_TYPES[model.design.ss_type]} deviances were "
        "added up over the variables."
    )
    yield (
        "For the components, effects on the link scale were estimated with a weak ridge penalty, "
        "and each variable was weighted by its precision; this form of ASCA is ascakit's own."
    )


def _mixed(model: MixedModel) -> Iterator[str]:
    how = "restricted maximum likelihood" if model.parts.reml else "maximum likelihood"
    columns = "variable"
    if isinstance(model, LiMMPCA):
        shares = model.pca.explained_variance_ratio
        columns = (
            f"of the first {counted(len(shares), 'principal component')} "
            f"({100 * shares.sum():.3g}% of the sum of squares)"
        )
    yield f"A linear mixed model was fitted to each {columns} by {how}."
    if absent := model.layout.absent:
        yield f"The groups were given a common baseline, which holds {in_words(absent)} at zero."
    if model.parts.centred:
        yield "Effects were centred before their components were taken."
    if (missing := model.responses.missing_mask) is not None:
        yield (
            f"Each variable was fitted to its observed samples ({int(missing.sum()):,} values, "
            f"{100 * missing.mean():.3g}%, were missing)."
        )
    if count := len(model.unfitted):
        yield f"No fit was found for {count:,} of them, which the components leave out."


def _least_squares(model: EffectModel) -> Iterator[str]:
    if is_voom(model):
        yield "The fit was by least squares with voom's precision weights (Law et al., 2014)."
    elif isinstance(model, WeightedModel):
        each = "sample" if model._given is not None and model._given.shape[1] == 1 else "value"
        yield f"The fit was by weighted least squares, with a given weight for each {each}."
    if isinstance(model, CensoredModel):
        yield (
            f"The {counted(model.n_censored, 'non-detect')} "
            f"({100 * model.n_censored / model.censored.values.size:.3g}% of the values) were "
            f"taken to lie below {model.limits}. Each variable was fitted by censored-normal "
            "regression (Tobin, 1958), and non-detects were replaced by their expectations."
        )
        if model.estimates.undetermined.any():
            yield "Where nothing was detected in a cell or subject, a weak prior set its mean."
    elif (missing := model.least_squares.decomposition.missing_mask) is not None:
        yield (
            f"Missing values ({int(missing.sum()):,}, or {100 * missing.mean():.3g}%) were imputed "
            "from each variable's fit to its observed samples, and sums of squares count only "
            "observed values."
        )
    yield f"We used {SS_TYPES[model.design.ss_type]} sums of squares."


def _method(model: EffectModel) -> str:
    if isinstance(model, LiMMPCA):
        return "LiMM-PCA (Martin and Govaerts, 2020)"
    if isinstance(model, MixedModel):
        return "repeated measures ASCA+ (RM-ASCA+; Madssen et al., 2021)"
    if isinstance(model, RebalancedModel):
        return f"{_ASCA} in its rebalanced form (de Figueiredo et al., 2023)"
    if isinstance(model, GLMModel) or model.design.balanced:
        return _ASCA
    return f"{_ASCA} in its general linear model form (ASCA+; Thiel et al., 2017)"


def _fit(model: EffectModel) -> Iterator[str]:
    design = model.design
    yield (
        f"The data ({counted(len(design), 'sample')}, {counted(len(model.variables), 'variable')}) "
        f"were analysed by {_method(model)}, with the model {model.formula}."
    )
    yield _factors(design)
    if isinstance(model, GLMModel):
        yield from _glm(model)
        return
    yield f"The data were {_preprocessing(model.pipeline, model.preprocessing.steps)}."
    yield from _mixed(model) if isinstance(model, MixedModel) else _least_squares(model)


def _tested_data(model: EffectModel, design: Design) -> Iterator[str]:
    """Say how the data of the resampling tests differ from the fitted ones."""
    if isinstance(model, MixedModel):
        yield (
            "These tests and their percents were of the least-squares fit of all variables, with "
            f"{SS_TYPES[design.ss_type]} sums of squares."
        )
    if (tested := model.pipeline.for_tests) is not model.pipeline:
        yield f"For the tests, the data were instead {_preprocessing(tested)}."
    if isinstance(model, CensoredModel):
        yield (
            "For each test, non-detects were filled in from the censored fit without the tested "
            "term, which is ascakit's own procedure."
        )
    elif model.responses.incomplete:
        yield "For each test, missing values were imputed from the model without the tested term."
    if isinstance(model, WeightedModel):
        product = ", taking each as the product of a sample's and a variable's" * model._by_value
        yield f"The tests and components used the weights{product}, unless stated."
        if model.pipeline.scalings:
            by_sd = any(step.power for step in model.pipeline.scalings)
            yield "Scaling by the SD was weighted too." if by_sd else "The scaling was unweighted."


def _how_tested(outcome: Outcome, units: tuple[str, ...]) -> str:
    error = "the residuals" if units == (RESIDUALS,) else in_words(units)
    kind = _TESTS[outcome.method].replace(" test", f" test{_STATISTICS.get(outcome.statistic, '')}")
    if outcome.statistic == "score":
        kind = "a permutation score test"
    count = len(outcome.null)
    draws = f"all {count:,} possible arrangements" if outcome.exact else f"{count:,} draws"
    how = f"against {error} by {kind}, in which {draws} {outcome.scheme}"
    if outcome.corrections:
        how += f", with ascakit's own corrections ({', '.join(outcome.corrections)})"
    return how + ", keeping the largest of their p-values" * (len(units) > 1)


def _tests(model: EffectModel, test: PermutationTest) -> Iterator[str]:
    alike: dict[str, list[str]] = {}
    for name, outcome in test._outcomes.items():
        alike.setdefault(_how_tested(outcome, test.design.error_terms[name].units), []).append(name)
    for how, names in alike.items():
        yield f"We tested {in_words(names)} {how}."
    if isinstance(model, GLMModel):
        yield _SCORE
    yield from _tested_data(model, test.design)
    yield "P-values were not adjusted for the number of terms."


def _each_variable(analysis: Analysis) -> Iterator[str]:
    model = analysis.model
    if isinstance(model, GLMModel):
        kind = f"its own permutation score test, with up to {FOLLOW_UP_DRAWS:,} draws"
    elif isinstance(model, MixedModel):
        kind = "Type III F-tests in its own mixed model, with approximate degrees of freedom"
        kind += " (Satterthwaite, 1946)"
    elif isinstance(model, CensoredModel):
        kind = "likelihood-ratio F-tests in ascakit's own small-sample form"
        if any(term.random for term in model.design.terms.values()):
            kind += " or, against a random term, by F-tests of the filled-in values"
    else:
        kind = "weighted " * isinstance(model, WeightedModel)
        kind += "Type III " * (model.design.ss_type == "simultaneous") + "F-tests"
        kind += " on its observed samples" * model.responses.incomplete
    if analysis.moderate:
        trend = " towards a mean-variance trend" * (analysis.moderate == "trend")
        kind += f", with variances moderated by empirical Bayes{trend} (Smyth, 2004)"
    yield (
        f"Each variable was tested by {kind}, and the false discovery rate was controlled at 5% "
        "for each term (Benjamini and Hochberg, 1995)."
    )


def _follow_up(analysis: Analysis) -> Iterator[str]:
    terms, draws = analysis.terms, f"up to {FOLLOW_UP_DRAWS:,} draws"
    if not isinstance(analysis.sizes, str):
        yield (
            "Effect sizes are percents of the variation less what noise contributes, as in omega "
            "squared (Olejnik and Algina, 2003), with ascakit's own 95% confidence intervals."
        )
    if analysis.variables:
        yield from _each_variable(analysis)
    if pairs := [found.pairs for found in terms if found.pairs]:
        methods = sorted(_pair_methods(analysis))
        yield (
            f"For terms with p ≤ 0.05, levels were compared in pairs "
            f"({'; '.join(each.title for each in pairs)}) on all variables together, by "
            f"{' or '.join(_TESTS[method] for method in methods)} with {draws}, and adjusted "
            "within each term (Holm, 1979)."
        )
    if located := [found.term.name for found in terms if found.regions]:
        yield (
            f"Regions in which {in_words(located)} acted were found by cluster mass (Maris and "
            "Oostenveld, 2007), joining neighbouring variables whose F exceeded its 95% point. "
            f"Family-wise p-values came from ascakit's own null draws, with {draws} of each kind."
        )
    validated: dict[str, list[str]] = {}
    for found in terms:
        if found.validated:
            validated.setdefault(found.validated.scheme, []).append(found.term.name)
    for scheme, names in validated.items():
        yield (
            f"The scores of {in_words(names)} were cross-validated by leaving out {scheme}, each "
            "of which repeated the preprocessing and the fit."
        )


def _pair_methods(analysis: Analysis) -> set[str]:
    return {name for found in analysis.terms for name in found.pair_tests.get("method", ()) if name}


def methods_sentences(analysis: Analysis) -> list[str]:
    """Say what was done, with the versions and the seed that repeat it."""
    model, test = analysis.model, analysis.test
    used = _pair_methods(analysis) | ({*test.table["method"]} if test else set())
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    seed = f", and the random seed was {test.seed}" if test else ""
    return [
        *_fit(model),
        *(_tests(model, test) if test else ["No term could be tested on all variables together."]),
        *_follow_up(analysis),
        *[_ROBUST] * ("robust" in used),
        f"Computations used ascakit {version('ascakit')} (Python {platform.python_version()}, "
        f"{libraries}){seed}.",
    ]
