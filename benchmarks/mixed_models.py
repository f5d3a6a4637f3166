"""Compare the mixed-model engine with lme4: the likelihood reached, and the time taken.

Run ``python benchmarks/mixed_models.py accuracy``, ``speed`` or ``bootstrap``. ``store`` rewrites
the answers that the tests keep. All need R with lme4 and jsonlite.
"""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import ascakit as ak
from ascakit.factorize.mixed import MixedDesign, RandomTerm
from timing import hardware, markdown_table, three_digits, time_median, time_once, versions

STORED = Path(__file__).parents[1] / "tests" / "factorize" / "mixed" / "lme4_answers.json"
STRUCTURES = (
    "(1|subject)",
    "(1|subject) + (1|batch)",
    "(1|site) + (1|subject)",
    "(time|subject)",
    "(1|batch) + (time|subject)",
    "(time|site) + (1|subject) + (1|batch)",
)
LMER = """
suppressMessages(library(lme4))
quiet <- lmerControl(check.nobs.vs.nRE = "ignore")
answer <- function(p) {
  d <- as.data.frame(p$design); d$X <- p$X
  f <- as.formula(paste("y ~ 0 + X +", p$random))
  one <- function(y) {
    d$y <- y
    suppressMessages(suppressWarnings(lmer(f, d, REML = p$reml, control = quiet)))
  }
  if (ncol(p$Y) > 1) one(p$Y[, 1])
  seconds <- system.time(fits <- apply(p$Y, 2, one), gcFirst = FALSE)[["elapsed"]]
  list(log_likelihood = logLik(fits[[1]])[1], seconds = seconds / ncol(p$Y))
}
input <- file("stdin")
problems <- lapply(readLines(input), jsonlite::fromJSON)
cat(jsonlite::toJSON(lapply(problems, answer), digits = NA, auto_unbox = TRUE))
"""


def random_terms(problem: dict) -> list[RandomTerm]:
    """Translate a problem's random terms."""
    design = {name: np.asarray(values) for name, values in problem["design"].items()}
    slope = np.column_stack([np.ones(len(design["time"])), design["time"]])
    pairs = (term.strip("()").split("|") for term in problem["random"].split(" + "))
    return [RandomTerm(design[group], None if left == "1" else slope) for left, group in pairs]


def random_problem(seed: int, n_variables: int = 1) -> dict:
    """Draw a small unbalanced study, with variances from zero to large."""
    rng = np.random.default_rng(seed)
    n_subjects, n_times = rng.integers(8, 25), rng.integers(4, 7)
    subject, time = np.divmod(np.arange(n_subjects * n_times), n_times)
    kept = rng.random(len(time)) < rng.uniform(0.5, 1, n_subjects)[subject]
    subject, time = subject[kept], time[kept]
    batch = rng.integers(rng.integers(3, 8), size=len(time))
    site = subject % rng.integers(3, 6)
    X = np.column_stack([np.ones(len(time)), time, subject % 2, rng.normal(size=len(time))])
    problem = {
        "design": {"subject": subject, "time": time, "batch": batch, "site": site},
        "X": X.round(3),
        "random": STRUCTURES[seed % len(STRUCTURES)],
        "reml": bool(seed // len(STRUCTURES) % 2),
    }
    Y = X @ rng.normal(size=(4, n_variables)) + rng.normal(size=(len(X), n_variables))
    for term in random_terms(problem):
        for column in [1] if term.columns is None else term.columns.T[:, :, None]:
            sd = rng.choice([0, 0.1, 0.5, 1, 3, 20], n_variables)
            Y += column * sd * rng.normal(size=(term.codes.max() + 1, n_variables))[term.codes]
    Y[rng.random(Y.shape) < rng.choice([0, 0.1])] = np.nan
    return problem | {"Y": Y.round(3)}


def trial(random: str, n_variables: int, gaps: float = 0) -> dict:
    """Simulate 60 subjects in two groups at 4 times, with dropout, measured in 8 batches."""
    rng = np.random.default_rng(0)
    subject, time = np.divmod(np.arange(240), 4)
    kept = time <= rng.choice([1, 2, 3], 60, p=[0.1, 0.15, 0.75])[subject]
    subject, time = subject[kept], time[kept]
    batch = rng.integers(8, size=len(time))
    Y = rng.normal(size=(len(time), n_variables)) + rng.normal(size=(60, n_variables))[subject]
    Y += ("batch" in random) * 0.5 * rng.normal(size=(8, n_variables))[batch]
    Y[rng.random(Y.shape) < gaps] = np.nan
    design = {"subject": subject, "time": time, "batch": batch}
    X = np.eye(8)[time + 4 * (subject % 2)]
    return {"design": design, "X": X, "random": random, "reml": True, "Y": Y}


def log_likelihoods(problem: dict) -> np.ndarray:
    """Return the engine's log-likelihoods, building the design afresh."""
    design = MixedDesign(problem["X"], random_terms(problem))
    return design.fit(problem["Y"], reml=problem["reml"]).log_likelihood


def as_json(problem: dict) -> str:
    """Write a problem on one line, with null for gaps."""
    text = json.dumps(problem, default=np.ndarray.tolist, separators=(",", ":"))
    return text.replace("NaN", "null")


def lmer(problems: list[dict]) -> list[dict]:
    """Return lme4's first log-likelihood and its seconds per variable, for each problem."""
    lines = "".join(as_json(problem) + "\n" for problem in problems)
    return json.loads(subprocess.check_output(["Rscript", "-e", LMER], input=lines, text=True))


def accuracy() -> None:
    """Print how far the engine's log-likelihood is above lme4's, on 200 problems."""
    problems = [random_problem(seed) for seed in range(200)]
    theirs = [answer["log_likelihood"] for answer in lmer(problems)]
    gains = np.array([log_likelihoods(problem)[0] for problem in problems]) - theirs
    rows = []
    for index, structure in enumerate(STRUCTURES):
        own = gains[index :: len(STRUCTURES)]
        counts = len(own), (~(own > -1e-6)).sum(), (own > 1e-4).sum()
        rows.append([structure, *map(str, counts), f"{own.min():.1e}"])
    header = ["Random terms", "Problems", "Worse by 1e-6, or failed", "Better by 1e-4", "Least"]
    print(markdown_table(header, rows))


def speed() -> None:
    """Print the time per variable beside that of lmer."""
    jobs = [(STRUCTURES[index], 5000, 0) for index in (0, 1, 3)]
    jobs += [(STRUCTURES[0], 5000, 0.05), (STRUCTURES[0], 200, 0)]
    problems = [trial(*job) for job in jobs]
    answers = lmer([problem | {"Y": problem["Y"][:, :30]} for problem in problems])
    rows = []
    for (random, width, gaps), problem, answer in zip(jobs, problems, answers, strict=True):
        ours = time_median(lambda problem=problem: log_likelihoods(problem)).seconds / width
        figures = 1e3 * ours, 1e3 * answer["seconds"], answer["seconds"] / ours
        rows.append([random, f"{width:,}", f"{gaps:.0%}", *map(three_digits, figures)])
    header = ["Random terms", "Variables", "Gaps", "ms per variable", "lmer, ms", "Ratio"]
    print(hardware(), versions("ascakit", "numpy"), markdown_table(header, rows), sep="\n")


def bootstrap_job() -> Callable[[], object]:
    """Fit a 200-variable RM-ASCA+, and return the call that makes 1,000 bootstrap draws of it."""
    problem = trial(STRUCTURES[0], 200)
    design = pd.DataFrame(problem["design"]).assign(group=lambda table: table["subject"] % 2)
    options = {"baseline": {"time": 0}, "equal_baseline": "group", "scale": "baseline"}
    model = ak.rm_asca(problem["Y"], "group * time + (1|subject)", design, **options)
    return lambda: ak.bootstrap(model, "time + group:time", 2, n_resamples=1000, rng=0)


def bootstrap() -> None:
    """Print the cost of those draws, in lmer fits."""
    theirs, ours = lmer([trial(STRUCTURES[0], 100)])[0]["seconds"], time_once(bootstrap_job())
    row = [*map(three_digits, (ours, 1e3 * theirs, ours / theirs))]
    print(hardware(), markdown_table(["Seconds", "lmer, ms", "In lmer fits"], [row]), sep="\n")


def store() -> None:
    """Keep one problem of each structure and criterion for the tests."""
    problems = [random_problem(seed) for seed in range(2 * len(STRUCTURES))]
    pairs = zip(problems, lmer(problems), strict=True)
    lines = [as_json(problem | {"lme4": answer["log_likelihood"]}) for problem, answer in pairs]
    STORED.write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["accuracy", "speed", "bootstrap"]:
        {"accuracy": accuracy, "speed": speed, "bootstrap": bootstrap, "store": store}[name]()
