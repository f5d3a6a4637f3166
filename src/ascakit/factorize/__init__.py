"""Sums of squares, effect matrices and their components. Nothing here is random."""

from ascakit.factorize.asca import asca
from ascakit.factorize.censored.model import CensoredModel
from ascakit.factorize.components import Components, Projected
from ascakit.factorize.effect_model import EffectModel
from ascakit.factorize.glm.model import GLMModel
from ascakit.factorize.mixed.fitted import MixedModel
from ascakit.factorize.model import ASCAModel
from ascakit.factorize.rebalanced import rebalanced_asca
from ascakit.factorize.sca import SCA
from ascakit.factorize.weighted import WeightedModel

__all__ = [
    "SCA",
    "ASCAModel",
    "CensoredModel",
    "Components",
    "EffectModel",
    "GLMModel",
    "MixedModel",
    "Projected",
    "WeightedModel",
    "asca",
    "rebalanced_asca",
]
