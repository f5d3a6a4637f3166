"""What is stored of tests, intervals and checks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ascakit import inference
from ascakit.factorize import SCA, Components, EffectModel
from ascakit.factorize.components import Origin
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.limits import Scatter, SquaredDistances
from ascakit.factorize.partition import GramPartition
from ascakit.inference.diagnostics.diagnose import ResidualSummary
from ascakit.inference.follow_up.anova import variable_fits
from ascakit.inference.follow_up.moderation import Moderation
from ascakit.inference.permutation import GLMTest
from ascakit.inference.resampling.hypothesis import Strata
from ascakit.inference.resampling.terms import Outcome
from ascakit.inference.uncertainty.ellipses import LevelCovariances
from ascakit.preprocess.data_units import DataUnits
from ascakit.storage.fits import SplitTable
from ascakit.storage.kind import Fields, Kind
from ascakit.storage.tables import UnstorableError


@dataclass(frozen=True, eq=False)
class _FitsOnDemand:
    """Each variable's own fit, made when a contrast first needs it, so that loading is quick."""

    model: EffectModel
    moderate: Any

    @cached_property
    def _fits(self) -> Any:
        return variable_fits(self.model, None, Moderation.of(self.model, self.moderate))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._fits, name)


def _describe_anova(anova: inference.Anova, saved: Sequence[Any]) -> Fields:
    """Find the model, which an anova knows only by its design and its fitted preprocessing."""
    if isinstance(anova._fits, _FitsOnDemand):
        return {"model": anova._fits.model}
    for model in (getattr(item, "model", item) for item in saved):
        if isinstance(model, EffectModel) and model.preprocessing is anova._units.preprocessing:
            return {"model": model}
    raise UnstorableError(
        'an anova without the model that it was made from. Save both: {"model": model, '
        '"anova": anova}'
    )


def _rebuild_anova(stored: Fields) -> Fields:
    model = stored["model"]
    return {
        "_fits": _FitsOnDemand(model, stored["moderate"]),
        "_units": DataUnits(model.preprocessing, model.variables),
    }


def _describe_permanova(test: inference.Permanova, _: Sequence[Any]) -> Fields:
    data: Any = test.decomposition
    if isinstance(data, Decomposition):
        return {"points": SplitTable.of(data), "gram": None}
    return {"points": None, "gram": data.gram}


def _rebuild_permanova(stored: Fields) -> Fields:
    space, points = stored["design"].space, stored["points"]
    data = points.decomposition(space) if points else GramPartition(space, stored["gram"])
    return {"decomposition": data}


COMPONENTS = (
    "method term scores loadings explained_variance_ratio explained_of labels origin _design"
)
PROJECTED = f"{COMPONENTS} augmented_scores augmented_with units"
_INTERVALS = (
    f"{COMPONENTS} loadings_low loadings_high scores_low scores_high confidence scheme n_folds"
)
_TEST = "design seed _squares terms=_outcomes _data _notes blocks"
_VARIABLE_TESTS = "design variables adjust _tests _untestable _notes"

RESULTS = [
    Kind("components", Components, COMPONENTS),
    Kind("origin", Origin, "design ss"),
    Kind("sca", SCA, f"{PROJECTED} d q _ss _scatter _model"),
    Kind("scatter", Scatter, "statistics error_squares variances cell"),
    Kind("squared distances", SquaredDistances, "centre_squares centres errors error_squares"),
    Kind("permutation test", inference.PermutationTest, _TEST, cached="table"),
    Kind("glm test", GLMTest, f"{_TEST} _deviances", cached="table"),
    Kind(
        "permanova",
        inference.Permanova,
        _TEST,
        cached="table",
        described="points gram",
        rebuilt="decomposition",
        describe=_describe_permanova,
        rebuild=_rebuild_permanova,
    ),
    Kind("term test", Outcome, "observed null exact method statistic scheme corrections"),
    Kind("blocks", Strata, "codes names"),
    Kind(
        "anova",
        inference.Anova,
        f"{_VARIABLE_TESTS} moderate schemes _data",
        described="model",
        rebuilt="_fits _units",
        describe=_describe_anova,
        rebuild=_rebuild_anova,
    ),
    Kind("glm anova", inference.GLMAnova, f"{_VARIABLE_TESTS} _model"),
    Kind("pairwise", inference.Pairwise, "table term method by on confidence seed _notes _reading"),
    Kind("contrast test", inference.ContrastTest, "term table details weights seed _notes"),
    Kind(
        "regions",
        inference.Regions,
        "term method alpha table p_value f threshold means scheme seed _ends _p_minimum _reading",
    ),
    Kind("set test", inference.SetTest, "term table adjust scheme seed _notes"),
    Kind(
        "vasca",
        inference.VASCA,
        "term alpha table p_value p_rest scheme seed _p_minimum _reading _variables",
    ),
    Kind(
        "likelihood ratio test",
        inference.LikelihoodRatioTest,
        "table by_score null_distribution formula seed _reading",
    ),
    Kind("effect sizes", inference.EffectSizes, "formula table confidence notes"),
    Kind("bootstrap", inference.Bootstrap, f"{_INTERVALS} n_resamples n_discarded seed"),
    Kind("jackknife", inference.Jackknife, f"{_INTERVALS} n_refits"),
    Kind(
        "cross-validated scores",
        inference.CrossValidatedScores,
        f"{PROJECTED} folds scheme _covariances",
    ),
    Kind("level covariances", LevelCovariances, "rows of_means of_units df"),
    Kind("diagnosis", inference.Diagnosis, "formula table outliers residuals order notes _reading"),
    Kind("residual summary", ResidualSummary, "noun units groups quantiles"),
    Kind("contributions", inference.Contributions, "name term n_components table _reading"),
    Kind(
        "power curve",
        inference.PowerCurve,
        "table against unit effect_sizes formula alpha target n_repetitions seed _reading",
    ),
]
