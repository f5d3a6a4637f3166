"""Time moderated tests beside limma's, `regions` on the erp curves, and `set_test`.

Needs R with limma, edgeR and jsonlite, and the folder ``studies`` beside ``ASCAKIT_REFERENCE``.
"""

import json
import subprocess
from functools import partial

import numpy as np
import pandas as pd

import ascakit as ak
from small_study_scenarios import real
from timing import hardware, markdown_table, three_digits, time_median, versions

LIMMA = """
suppressMessages(library(edgeR))
options(contrasts = c("contr.sum", "contr.poly"))
job <- jsonlite::fromJSON(file("stdin"))
d <- as.data.frame(lapply(job$design, factor))
analyse <- function() {
  X <- model.matrix(~ A * B, d)
  Y <- if (job$kind == "voom") voom(calcNormFactors(DGEList(job$Y)), X) else job$Y
  fit <- eBayes(lmFit(Y, X), trend = job$kind == "trend")
  columns <- split(seq_len(ncol(X)), attr(X, "assign"))[-1]
  unname(sapply(columns, function(j) topTable(fit, j, Inf, sort.by = "none")$P.Value))
}
p <- analyse()
seconds <- median(replicate(5, system.time(analyse())[["elapsed"]]))
cat(jsonlite::toJSON(list(seconds = seconds, p = p), digits = NA, auto_unbox = TRUE))
"""
ERP = "visibility * emotion * direction + Error(id/(visibility * emotion * direction))"
DRAWS = {"n_permutations": 999, "rng": 0, "progress": False}


def beside_limma(name: str, values: np.ndarray, design: pd.DataFrame, kind: str) -> list[str]:
    """Time the fit and the moderated tests of A * B, and compare the p-values of A."""
    options = {"preprocess": ["tmm", "logcpm"], "weights": "voom"} if kind == "voom" else {}

    def analyse() -> pd.DataFrame:
        model = ak.asca(values, "A * B", design, **options)
        return ak.anova(model, moderate="trend" if kind == "trend" else True).p_value

    job = json.dumps({"Y": values.T.tolist(), "design": design.to_dict("list"), "kind": kind})
    run = subprocess.run(
        ["Rscript", "-e", LIMMA], input=job, capture_output=True, text=True, check=True
    )
    theirs, ours = json.loads(run.stdout), time_median(analyse).seconds
    times = map(three_digits, (ours, theirs["seconds"], theirs["seconds"] / ours))
    error = np.abs(analyse()["A"] / np.array(theirs["p"])[:, 0] - 1).max()
    return [f"{name}, {kind}", "{:,} x {:,}".format(*values.shape), *times, f"{error:.0e}"]


def erp_regions(method: str, curves: pd.DataFrame, design: pd.DataFrame) -> list:
    """Fit the curves, and find the regions of the seven fixed terms."""
    model = ak.asca(curves, ERP, design)
    fixed = (name for name, term in model.design.terms.items() if not term.random)
    return [ak.regions(model, name, method, **DRAWS) for name in fixed]


def main() -> None:
    """Print the two tables."""
    rng, (counts, design) = np.random.default_rng(0), real("fission")
    counts = counts.loc[:, counts.sum() >= 15].to_numpy()
    log_cpm = np.log2(1e6 * (counts + 0.5) / (counts.sum(axis=1, keepdims=True) + 1))
    fission = pd.DataFrame({"A": design["strain"], "B": design["minute"]}).astype(str)
    table = ak.datasets.factorial({"A": 3, "B": 2}, 10).astype(str)
    noise = rng.normal(size=(60, 20_000)) * np.sqrt(5 / rng.chisquare(5, 20_000))
    rows = [
        beside_limma("fission", log_cpm, fission, "plain"),
        beside_limma("fission", log_cpm, fission, "trend"),
        beside_limma("fission", counts, fission, "voom"),
        beside_limma("simulated", noise, table, "trend"),
    ]
    header = ["Data", "Size", "ascakit", "limma", "Times as fast", "p-values differ by"]
    print(hardware(), versions("ascakit", "numpy"), markdown_table(header, rows), sep="\n")
    curves, trials = real("erp")
    sets = {i: rng.choice(20_000, rng.integers(10, 200), replace=False) for i in range(5000)}
    jobs = {
        f"regions, erp, {m}": partial(erp_regions, m, curves.reset_index(drop=True), trials)
        for m in ("cluster", "tfce")
    }
    for formula, scale in ("A", None), ("A * B", None), ("A * B", "auto"):
        model = ak.asca(noise, formula, table, scale=scale)
        jobs[f"5,000 sets, {formula}, scale={scale}"] = partial(
            ak.set_test, model, "A", sets, **DRAWS
        )
    print(markdown_table(["Job", "Seconds"], ([n, str(time_median(j))] for n, j in jobs.items())))


if __name__ == "__main__":
    main()
