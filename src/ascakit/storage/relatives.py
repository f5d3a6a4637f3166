"""What is stored of the relatives of ASCA."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ascakit import methods
from ascakit.inference import bayes
from ascakit.inference.bayes.layout import Layout
from ascakit.inference.bayes.posterior import Posterior
from ascakit.inference.resampling.terms import FitUnderTest
from ascakit.methods.manova_statistics import TermFit, _Variates
from ascakit.methods.training import Training
from ascakit.storage.fits import FittedValues
from ascakit.storage.kind import Fields, Kind
from ascakit.storage.results import COMPONENTS, PROJECTED


def _describe_manova(result: methods.Manova, _: Sequence[Any]) -> Fields:
    return {"variates": {name: fit.variates for name, fit in result._fits.items()}}


def _rebuild_manova(stored: Fields) -> Fields:
    """Find each term's units again, which its stored variates are scored on."""
    fit = FitUnderTest(stored["model"].design, stored["model"].decomposition)
    variates = stored["variates"]
    schemes = fit.plan("rotation", list(variates))
    terms = zip(variates, schemes, fit.problems(schemes), strict=True)
    return {"_fits": {n: TermFit(scheme, each.units, variates[n]) for n, scheme, each in terms}}


def _describe_pls(result: methods.AnovaPLS, _: Sequence[Any]) -> Fields:
    return {"fitted": FittedValues.of(result.model.design.space, result._coordinates)}


def _rebuild_pls(stored: Fields) -> Fields:
    design = stored["model"].design
    maps = Training.of(design, design.resolve(stored["term"]), np.arange(len(design)))
    return {"_maps": maps, "_coordinates": stored["fitted"].coordinates(design.space)}


_CURVES = f"{PROJECTED} treatment time curves"

RELATIVES = [
    Kind("pca", methods.PCA, f"{COMPONENTS} annotations pipeline n_missing"),
    Kind("pcoa", methods.PrincipalCoordinates, f"{COMPONENTS} eigenvalues"),
    Kind("apca", methods.APCA, f"{COMPONENTS} reduce table scheme _model"),
    Kind("pc-anova", methods.PCAnova, f"{COMPONENTS} model anova notes"),
    Kind("msca", methods.MSCA, f"{COMPONENTS} between within table within_fit"),
    Kind("rep-asca", methods.RepASCA, f"{COMPONENTS} model reduce percent"),
    Kind("gasca", methods.GASCA, f"{PROJECTED} groups members threshold"),
    Kind("partial rda", methods.PartialRDA, f"{PROJECTED} conditioned_on eigenvalues inertia"),
    Kind(
        "parafasca",
        methods.Parafasca,
        f"{PROJECTED} modes fit core_consistency converged notes seed",
    ),
    Kind(
        "prc",
        methods.PRC,
        f"{_CURVES} control eigenvalues inertia f published_p_value robust_p_value scheme "
        "_shuffles_suffice _floors",
    ),
    Kind("smart", methods.SMART, f"{_CURVES} baseline aligned_by rescaled magnitudes"),
    Kind(
        "anova-pls",
        methods.AnovaPLS,
        f"{COMPONENTS} weights effect_loadings effect_variance_ratio vip classes model _rotations",
        described="fitted",
        rebuilt="_maps _coordinates",
        describe=_describe_pls,
        rebuild=_rebuild_pls,
    ),
    Kind(
        "cross-validation",
        methods.CrossValidation,
        "method term table confusion predicted chance folds scheme p_value null_distribution "
        "notes _reading",
    ),
    Kind(
        "manova",
        methods.Manova,
        "statistic target seed _model _refused terms=_outcomes robust_tests=_floors _notes",
        cached="table",
        described="variates",
        rebuilt="_fits",
        describe=_describe_manova,
        rebuild=_rebuild_manova,
    ),
    Kind("canonical variates", _Variates, "eigenvalues weights shrinkage rank"),
    Kind(
        "anosim",
        methods.Anosim,
        "statistic p_value null_distribution exact factor scheme seed _data _reading",
    ),
    Kind("dispersion", methods.Dispersion, "distances groups test factor labels"),
    Kind(
        "multilevel anova",
        methods.MultilevelAnova,
        "design responses priors _posterior _classical",
        rebuilt="_layout",
        rebuild=lambda stored: {"_layout": Layout(stored["design"])},
    ),
    Kind("posterior", Posterior, "effects sigma s rhat ess thinning"),
    Kind("flat prior", bayes.Flat, ""),
    Kind("gamma prior", bayes.Gamma, "shape rate on"),
    Kind("half-t prior", bayes.HalfT, "df scale"),
    Kind("inverse chi-square prior", bayes.InvChiSquare, "df scale on"),
    Kind("t prior", bayes.StudentT, "df location scale"),
]
