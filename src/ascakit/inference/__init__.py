"""Tests, intervals and checks of fitted models."""

from ascakit.inference.diagnostics.contributions import Contributions, contributions
from ascakit.inference.diagnostics.diagnose import Diagnosis, diagnose
from ascakit.inference.follow_up.anova import Anova, anova
from ascakit.inference.follow_up.contrast_test import ContrastTest, contrast_test
from ascakit.inference.follow_up.mean_intervals import mean_intervals
from ascakit.inference.follow_up.pairwise import Pairwise, pairwise
from ascakit.inference.follow_up.regions import Regions, regions
from ascakit.inference.follow_up.set_test import SetTest, set_test
from ascakit.inference.follow_up.vasca import VASCA, vasca
from ascakit.inference.gllr import LikelihoodRatioTest, gllr_test
from ascakit.inference.glm.anova import GLMAnova
from ascakit.inference.permanova import Permanova
from ascakit.inference.permutation import PermutationTest, permutation_test
from ascakit.inference.planning.power import PowerCurve, power_curve
from ascakit.inference.uncertainty.bootstrap import Bootstrap, bootstrap
from ascakit.inference.uncertainty.cross_validated_scores import (
    CrossValidatedScores,
    cross_validated_scores,
)
from ascakit.inference.uncertainty.effect_sizes import EffectSizes, effect_sizes
from ascakit.inference.uncertainty.ellipses import Ellipse
from ascakit.inference.uncertainty.intervals import Intervals
from ascakit.inference.uncertainty.jackknife import Jackknife, jackknife

__all__ = [
    "VASCA",
    "Anova",
    "Bootstrap",
    "ContrastTest",
    "Contributions",
    "CrossValidatedScores",
    "Diagnosis",
    "EffectSizes",
    "Ellipse",
    "GLMAnova",
    "Intervals",
    "Jackknife",
    "LikelihoodRatioTest",
    "Pairwise",
    "Permanova",
    "PermutationTest",
    "PowerCurve",
    "Regions",
    "SetTest",
    "anova",
    "bootstrap",
    "contrast_test",
    "contributions",
    "cross_validated_scores",
    "diagnose",
    "effect_sizes",
    "gllr_test",
    "jackknife",
    "mean_intervals",
    "pairwise",
    "permutation_test",
    "power_curve",
    "regions",
    "set_test",
    "vasca",
]
