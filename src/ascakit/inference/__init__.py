"""Tests, intervals and checks of fitted models."""

from ascakit.inference.diagnostics.diagnosis import Diagnosis, diagnose
from ascakit.inference.diagnostics.sample_contributions import Contributions, contributions
from ascakit.inference.follow_up.classical import Anova, anova
from ascakit.inference.follow_up.comparisons import Pairwise, pairwise
from ascakit.inference.follow_up.marginal_intervals import mean_intervals
from ascakit.inference.follow_up.selection import VASCA, vasca
from ascakit.inference.likelihood_ratio import LikelihoodRatioTest, gllr_test
from ascakit.inference.permutation import PermutationTest, permutation_test
from ascakit.inference.planning.power import PowerCurve, power_curve
from ascakit.inference.relatives.distance_test import Permanova
from ascakit.inference.uncertainty.bootstrap import Bootstrap, bootstrap
from ascakit.inference.uncertainty.ellipses import Ellipse
from ascakit.inference.uncertainty.honest_scores import CrossValidatedScores, cross_validated_scores
from ascakit.inference.uncertainty.intervals import Intervals
from ascakit.inference.uncertainty.jackknife import Jackknife, jackknife

__all__ = [
    "VASCA",
    "Anova",
    "Bootstrap",
    "Contributions",
    "CrossValidatedScores",
    "Diagnosis",
    "Ellipse",
    "Intervals",
    "Jackknife",
    "LikelihoodRatioTest",
    "Pairwise",
    "Permanova",
    "PermutationTest",
    "PowerCurve",
    "anova",
    "bootstrap",
    "contributions",
    "cross_validated_scores",
    "diagnose",
    "gllr_test",
    "jackknife",
    "mean_intervals",
    "pairwise",
    "permutation_test",
    "power_curve",
    "vasca",
]
