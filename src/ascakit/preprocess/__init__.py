"""Reading responses, and preparing them for a fit.

Every step and scaling takes ``variables=``, the labels of the only columns that it applies to.
"""

from ascakit.preprocess.batches import WithinLevels
from ascakit.preprocess.filters import filter_variables
from ascakit.preprocess.normalisation import (
    CLR,
    PQN,
    SNV,
    Baseline,
    InternalStandard,
    Median,
    SavitzkyGolay,
    TotalSum,
)
from ascakit.preprocess.pipeline import Pipeline
from ascakit.preprocess.ranks import Rank
from ascakit.preprocess.replicates import average_replicates
from ascakit.preprocess.scaling import Auto, Blocks, Pareto, Range, ReferenceSD, ResidualSD
from ascakit.preprocess.transforms import BoxCox, Log, Sqrt, YeoJohnson

__all__ = [
    "CLR",
    "PQN",
    "SNV",
    "Auto",
    "Baseline",
    "Blocks",
    "BoxCox",
    "InternalStandard",
    "Log",
    "Median",
    "Pareto",
    "Pipeline",
    "Range",
    "Rank",
    "ReferenceSD",
    "ResidualSD",
    "SavitzkyGolay",
    "Sqrt",
    "TotalSum",
    "WithinLevels",
    "YeoJohnson",
    "average_replicates",
    "filter_variables",
]
