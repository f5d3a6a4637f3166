"""What is stored of each kind of model. Nothing that was found by iteration is found again."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from ascakit._checks import InputError
from ascakit.design import Design
from ascakit.design.stored import MOST_LOADED_ENTRIES
from ascakit.factorize import ASCAModel, CensoredModel, GLMModel, WeightedModel
from ascakit.factorize.censored.detection_limits import DetectionLimits
from ascakit.factorize.censored.model import FillingPipeline
from ascakit.factorize.censored.tobit import Censored, TobitFit
from ascakit.factorize.decomposition import InMemory, split
from ascakit.factorize.glm.families import FAMILIES
from ascakit.factorize.glm.irls import Estimates
from ascakit.factorize.mixed.effects import MixedEffects
from ascakit.factorize.mixed.model import MixedFit
from ascakit.factorize.rebalanced import RebalancedModel
from ascakit.factorize.table import Squares
from ascakit.methods import RMASCA, LiMMPCA
from ascakit.preprocess.columns import centre
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.pipeline import FittedPipeline, Pipeline
from ascakit.storage.fits import FittedValues, SplitTable
from ascakit.storage.kind import Fields, Kind
from ascakit.storage.tables import UnstorableError


def _check_shape(stored: Fields) -> Fields:
    if stored["values"].shape != (len(stored["samples"]), len(stored["variables"])):
        raise InputError("the responses do not match their labels")
    return {}


def _in_memory(responses: Responses) -> Responses:
    """Read a memmap or a Dask array, since a file must not depend on another."""
    if (table := responses.stored) is None:
        return responses
    if prod(table.shape) > MOST_LOADED_ENTRIES:
        raise UnstorableError(
            f"a memmap or Dask array of {prod(table.shape):,} values, which is more than the "
            f"{MOST_LOADED_ENTRIES:,} that are read into memory. Save its tests, components and "
            "tables without the model"
        )
    return replace(responses, source=table.load())


def _least_squares(
    design: Design, responses: Responses, pipeline: Pipeline, preprocessing: FittedPipeline
) -> InMemory:
    """Centre complete responses, divide them by the stored divisors, and project them."""
    values = centre(responses.values, None)[0]
    if preprocessing.divisor is not None:
        values /= preprocessing.divisor
    data = InMemory.of(values, design.space, scale_power=pipeline.scale_power(responses.variables))
    data.coordinates.flags.writeable = data.residuals.flags.writeable = False
    return data


def _describe_fit(model: ASCAModel, _: Sequence[Any]) -> Fields:
    """Leave the fit out where least squares on the responses gives it back, to the last digit."""
    design, data, pipeline = model.design, model.decomposition, model.pipeline
    responses = _in_memory(model.responses)
    if pipeline.steps or responses.incomplete:
        in_chunks = model.responses.stored
        fit = SplitTable.of(split(responses, design, pipeline)[1] if in_chunks else data)
    elif model.responses.stored:
        fit = None
    else:
        again = _least_squares(design, responses, pipeline, model.preprocessing)
        pairs = (again.coordinates, data.coordinates), (again.residuals, data.residuals)
        fit = None if all(np.array_equal(*pair) for pair in pairs) else SplitTable.of(data)
    return {"responses": responses, "fit": fit}


def _rebuild_fit(stored: Fields) -> Fields:
    design, fit = stored["design"], stored["fit"]
    if fit is not None:
        return {"decomposition": fit.decomposition(design.space)}
    parts = stored["responses"], stored["pipeline"], stored["preprocessing"]
    return {"decomposition": _least_squares(design, *parts)}


def _describe_censored(model: CensoredModel, saved: Sequence[Any]) -> Fields:
    fit = model.estimates
    return _describe_fit(model, saved) | {
        "means": FittedValues.of(model.design.space, fit.coordinates),
        **{name: getattr(fit, name) for name in _TOBIT.split()},
    }


def _rebuild_censored(stored: Fields) -> Fields:
    coordinates = stored["means"].coordinates(stored["design"].space)
    estimates = TobitFit(coordinates, **{name: stored[name] for name in _TOBIT.split()})
    return _rebuild_fit(stored) | {"estimates": estimates}


def _describe_glm(model: GLMModel, _: Sequence[Any]) -> Fields:
    full = model._submodel(model.design.terms)[1]
    return {
        "family": next(key for key, f in FAMILIES.items() if f.name == model._family.name),
        "fit": SplitTable.of(model._decomposition),
        "unpenalised": FittedValues.of(model.design.space, full.coordinates.T),
        "alpha": full.alpha,
        "log_likelihood": full.log_likelihood,
    }


def _rebuild_glm(stored: Fields) -> Fields:
    design = stored["design"]
    coordinates = stored["unpenalised"].coordinates(design.space).T
    full = Estimates(coordinates, stored["alpha"], stored["log_likelihood"])
    return {
        "_family": FAMILIES[stored["family"]],
        "_decomposition": stored["fit"].decomposition(design.space),
        "_fits": {frozenset(design.terms): full},
    }


def _split_model(name: str, cls: type, more: str = "") -> Kind:
    return Kind(
        name,
        cls,
        f"{_MODEL} {more}",
        cached="squares table",
        described="fit",
        rebuilt="decomposition",
        describe=_describe_fit,
        rebuild=_rebuild_fit,
    )


_MODEL = "design responses pipeline preprocessing"
_TOBIT = "sd log_likelihood df undetermined"

MODELS = [
    Kind(
        "responses",
        Responses,
        "values=source samples variables incomplete resampled",
        rebuild=_check_shape,
    ),
    Kind("sums of squares", Squares, "ss df total_ss total_df"),
    _split_model("asca", ASCAModel),
    _split_model("rebalanced asca", RebalancedModel),
    _split_model("weighted asca", WeightedModel, "weights given_weights=_given"),
    Kind(
        "censored asca",
        CensoredModel,
        f"{_MODEL} limits censored given_limit=_limit _hidden_ss",
        cached="squares table",
        described=f"fit means {_TOBIT}",
        rebuilt="decomposition estimates",
        describe=_describe_censored,
        rebuild=_rebuild_censored,
    ),
    Kind("censored preprocessing", FillingPipeline, "center divisor steps measured limits sd"),
    Kind("detection limits", DetectionLimits, "given of_variables shifts softness"),
    Kind("censored values", Censored, "values limits softness"),
    Kind(
        "glm asca",
        GLMModel,
        f"{_MODEL} offset _precisions",
        cached="table deviances component_weights",
        described="family fit unpenalised alpha log_likelihood",
        rebuilt="_family _decomposition _fits",
        describe=_describe_glm,
        rebuild=_rebuild_glm,
    ),
    Kind("rm-asca", RMASCA, f"{_MODEL} effects=parts axes"),
    Kind("limm-pca", LiMMPCA, f"{_MODEL} effects=parts axes pca"),
    Kind("mixed effects", MixedEffects, "design=layout values fit reml centred left_out"),
    Kind(
        "mixed fit",
        MixedFit,
        "coefficients coefficient_covariance covariances residual_variance blups log_likelihood "
        "effective_dimensions constant inestimable unconverged",
    ),
]
