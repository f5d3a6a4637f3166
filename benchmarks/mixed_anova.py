"""Compare each variable's Type III table with lmerTest's on two real studies, and time both.

Needs R with lmerTest and jsonlite, and the folder ``studies`` beside ``ASCAKIT_REFERENCE``.
"""

import json
import subprocess

import numpy as np
import pandas as pd

import ascakit as ak
from small_study_scenarios import real
from timing import hardware, markdown_table, three_digits, time_median, versions

# The study, its formula, and what its values go through first.
JOBS = [
    ("dietswap", "nationality * timepoint + (1|subject)", np.log1p),
    ("preeclampsia", "group * time + (1|ID)", np.log),
]
LMERTEST = """
suppressMessages(library(lmerTest))
options(contrasts = c("contr.sum", "contr.poly"))
job <- jsonlite::fromJSON(file("stdin"))
d <- as.data.frame(Map(factor, job$design, job$levels))
one <- function(y) {
  d$y <- y
  table <- anova(suppressMessages(lmer(as.formula(paste("y ~", job$formula)), d)))
  c(table[["F value"]], table$DenDF)
}
invisible(one(job$Y[, 1]))
seconds <- system.time(tests <- apply(job$Y, 2, one))[["elapsed"]]
cat(jsonlite::toJSON(list(seconds = seconds, tests = tests), digits = NA, auto_unbox = TRUE))
"""


def lmertest(values: pd.DataFrame, formula: str, design: ak.Design) -> dict:
    """Return lmerTest's seconds, and its F and df as rows. Levels are in the design's order."""
    labels = design.labels()
    job = {
        "formula": formula,
        "design": labels.astype(str).to_dict("list"),
        "levels": {name: labels[name].cat.categories.astype(str).tolist() for name in labels},
        "Y": values.to_numpy().tolist(),
    }
    command = ["Rscript", "-e", LMERTEST]
    run = subprocess.run(command, input=json.dumps(job), capture_output=True, text=True, check=True)
    return json.loads(run.stdout)


def main() -> None:
    """Print the times, fit included, and the largest relative differences."""
    rows = []
    for name, formula, transform in JOBS:
        table, design = real(name)
        values = transform(table.loc[:, table.std() > 0]).reset_index(drop=True)

        def analyse(job: tuple = (values, formula, design)) -> ak.inference.Anova:
            return ak.anova(ak.rm_asca(*job))

        tests, ours = analyse(), time_median(analyse).seconds
        theirs = lmertest(values, formula, tests.design)
        f, df = np.split(np.array(theirs["tests"]), 2)
        errors = (
            np.abs(own.T / other - 1).max(axis=None)
            for own, other in [(tests.f, f), (tests.error_df, df)]
        )
        times = map(three_digits, (ours, theirs["seconds"], theirs["seconds"] / ours))
        rows.append(
            [name, "{:,} x {:,}".format(*values.shape), *times, *map("{:.0e}".format, errors)]
        )
    header = ["Study", "Size", "ascakit", "lmerTest", "Ratio", "F differs by", "df differ by"]
    print(hardware(), versions("ascakit", "numpy"), markdown_table(header, rows), sep="\n")


if __name__ == "__main__":
    main()
