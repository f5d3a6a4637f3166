"""Sums of squares, effect matrices and their components. Nothing here is random."""

from ascakit.factorize.asca import asca
from ascakit.factorize.components import Components, Projected
from ascakit.factorize.effect_model import EffectModel
from ascakit.factorize.mixed.fitted import MixedModel
from ascakit.factorize.model import ASCAModel
from ascakit.factorize.rebalanced import rebalanced_asca
from ascakit.factorize.sca import SCA

__all__ = [
    "SCA",
    "ASCAModel",
    "Components",
    "EffectModel",
    "MixedModel",
    "Projected",
    "asca",
    "rebalanced_asca",
]
