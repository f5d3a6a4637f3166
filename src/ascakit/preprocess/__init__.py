"""Reading responses, and preparing them for a fit.

Every step and scaling takes ``variables=``, the labels of the only columns that it applies to.
"""

from ascakit.preprocess.batches import WithinLevels
from ascakit.preprocess.counts import TMM, LogCPM
from ascakit.preprocess.custom import Function, Transformer
from ascakit.preprocess.drift import correct_drift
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
from ascakit.preprocess.spectra import EMSC, MSC, Ranges
from ascakit.preprocess.transforms import BoxCox, GLog, Log, Sqrt, YeoJohnson

__all__ = [
    "CLR",
    "EMSC",
    "MSC",
    "PQN",
    "SNV",
    "TMM",
    "Auto",
    "Baseline",
    "Blocks",
    "BoxCox",
    "Function",
    "GLog",
    "InternalStandard",
    "Log",
    "LogCPM",
    "Median",
    "Pareto",
    "Pipeline",
    "Range",
    "Ranges",
    "Rank",
    "ReferenceSD",
    "ResidualSD",
    "SavitzkyGolay",
    "Sqrt",
    "TotalSum",
    "Transformer",
    "WithinLevels",
    "YeoJohnson",
    "average_replicates",
    "correct_drift",
    "filter_variables",
]
