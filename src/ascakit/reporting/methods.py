"""The methods paragraph of a paper."""

import platform
from collections.abc import Iterator
from importlib.metadata import version

from ascakit._checks import counted
from ascakit.design.design import SS_TYPES
from ascakit.factorize import EffectModel
from ascakit.factorize.censored.model import CensoredModel
from ascakit.inference.permutation import PermutationTest

_METHODS = {
    "ASCA": "ANOVA-simultaneous component analysis (ASCA; Smilde et al., 2005)",
    "Weighted ASCA": "ASCA (Smilde et al., 2005) with weighted least squares",
    "Rebalanced ASCA": "rebalanced ASCA (de Figueiredo et al., 2023)",
    "RM-ASCA+": "repeated measures ASCA+ (RM-ASCA+; Madssen et al., 2021)",
    "LiMM-PCA": "linear mixed models of principal components (LiMM-PCA; Martin and Govaerts, 2020)",
}
_LIBRARIES = ("NumPy", "SciPy", "pandas")


def _in_words(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _fit(model: EffectModel) -> Iterator[str]:
    design = model.design
    yield (
        f"The data ({counted(len(design), 'sample')}, {counted(len(model.variables), 'variable')}) "
        f"were analysed by {_METHODS[model.method]} with the model {model.formula} and "
        f"{SS_TYPES[design.ss_type]} sums of squares."
    )
    yield f"Preprocessing: {model.pipeline}."
    state = "balanced" if design.balanced else "unbalanced"
    yield f"The design was {state} ({design.reading.removesuffix('.')})."
    if isinstance(model, CensoredModel):
        yield from model.censoring_notes
    if count := model.least_squares.n_imputed:
        yield f"We imputed {counted(count, 'missing value')} by least squares."


def _tests(test: PermutationTest) -> Iterator[str]:
    rows, details = test.table, test.details
    alike: dict[str, list[str]] = {}
    for name in test.p_values:
        draws = f"{len(test.null_distribution[name]):,}"
        how = (
            f"against {rows.loc[name, 'error_term']!s} by the {rows.loc[name, 'method']!s} "
            f"resampling test ({details.loc[name, 'scheme']!s}; statistic "
            f"{details.loc[name, 'statistic']!s}; "
            + (f"all {draws} arrangements)" if details.loc[name, "exact"] else f"{draws} draws)")
        )
        alike.setdefault(how, []).append(name)
    for how, names in alike.items():
        yield f"We tested {_in_words(names)} {how}."
    yield f"The random seed was {test.seed}, and p-values were not adjusted across terms."


def methods_paragraph(
    model: EffectModel, test: PermutationTest | None, validated: list[str]
) -> str:
    """Say what was done, with the versions and the seed that repeat it."""
    sentences = [*_fit(model), *(_tests(test) if test else ["No term could be tested."])]
    if test:
        sentences += model.test_notes
    if validated:
        sentences.append(
            f"The scores of {_in_words(validated)} were cross-validated, with the preprocessing "
            "and the fit repeated in each fold."
        )
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    sentences.append(
        f"Computations used ascakit {version('ascakit')} (Python {platform.python_version()}, "
        f"{libraries})."
    )
    return " ".join(sentences)
