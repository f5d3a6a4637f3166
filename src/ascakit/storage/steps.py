"""What is stored of preprocessing: each step's options, and what it learned from the samples."""

from ascakit import preprocess
from ascakit.methods.rep_asca import _Orthogonalise
from ascakit.preprocess.counts import Libraries
from ascakit.preprocess.normalisation import Reference
from ascakit.preprocess.pipeline import FittedPipeline
from ascakit.preprocess.transforms import Powers
from ascakit.storage.kind import Kind

STEPS = [
    Kind("preprocessing", preprocess.Pipeline, "steps scale"),
    Kind("fitted preprocessing", FittedPipeline, "center divisor steps measured"),
    Kind("total sum", preprocess.TotalSum, "variables"),
    Kind("median", preprocess.Median, "variables"),
    Kind("pqn", preprocess.PQN, "variables reference"),
    Kind("internal standard", preprocess.InternalStandard, "variables standard"),
    Kind("clr", preprocess.CLR, "variables offset"),
    Kind("snv", preprocess.SNV, "variables"),
    Kind("baseline", preprocess.Baseline, "variables degree iterations"),
    Kind("savitzky-golay", preprocess.SavitzkyGolay, "variables window degree derivative"),
    Kind("msc", preprocess.MSC, "variables"),
    Kind("emsc", preprocess.EMSC, "variables degree"),
    Kind("ranges", preprocess.Ranges, "ranges"),
    Kind("tmm", preprocess.TMM, "variables"),
    Kind("log cpm", preprocess.LogCPM, "variables tmm"),
    Kind("log", preprocess.Log, "variables offset base"),
    Kind("glog", preprocess.GLog, "variables transition"),
    Kind("sqrt", preprocess.Sqrt, "variables offset"),
    Kind("box-cox", preprocess.BoxCox, "variables offset"),
    Kind("yeo-johnson", preprocess.YeoJohnson, "variables"),
    Kind("rank", preprocess.Rank, "variables"),
    Kind("within levels", preprocess.WithinLevels, "variables factor"),
    Kind("orthogonalise", _Orthogonalise, "variables directions"),
    Kind("autoscaling", preprocess.Auto, "variables"),
    Kind("pareto scaling", preprocess.Pareto, "variables"),
    Kind("range scaling", preprocess.Range, "variables"),
    Kind("residual scaling", preprocess.ResidualSD, "variables"),
    Kind("reference scaling", preprocess.ReferenceSD, "variables levels"),
    Kind("block scaling", preprocess.Blocks, "variables blocks"),
    Kind("reference sample", Reference, "values common"),
    Kind("reference library", Libraries, "reference counts log2_factors"),
    Kind("powers", Powers, "lambdas origin"),
]
