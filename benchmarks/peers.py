"""Time other tools on a two-factor design with the columns ``A`` and ``B``."""

import shutil
import subprocess
import tempfile
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd

from timing import Timing, extrapolate, time_once

LEAST_SHARE_OF_DRAWS = 0.2


def vegan_version() -> str | None:
    """Return the versions of vegan and R, or None if either is absent."""
    if shutil.which("Rscript") is None:
        return None
    code = 'cat(sprintf("vegan %s on R %s", packageVersion("vegan"), getRversion()))'
    answer = subprocess.run(["Rscript", "-e", code], capture_output=True, text=True, check=False)
    return answer.stdout if answer.returncode == 0 else None


def time_vegan(Y: np.ndarray, design: pd.DataFrame, *, drawn: int, wanted: int) -> Timing:
    """Time the distance matrix and adonis2 inside R, without start-up or file reading."""
    with tempfile.TemporaryDirectory() as folder:
        responses_file, design_file = Path(folder, "responses.bin"), Path(folder, "design.csv")
        Y.tofile(responses_file)
        design.to_csv(design_file, index=False)
        script = Path(__file__).with_name("adonis2.R")
        command = ["Rscript", script, responses_file, design_file, str(drawn)]
        fixed, drawing = map(float, subprocess.check_output(command, text=True).split())
    # R finds the time of the draws as the difference of two runs, of which the noise is a part.
    if drawn < wanted and drawing < LEAST_SHARE_OF_DRAWS * fixed:
        return time_vegan(Y, design, drawn=min(2 * drawn, wanted), wanted=wanted)
    return extrapolate(fixed, drawing, drawn=drawn, wanted=wanted)


def process_improve_version() -> str | None:
    """Return the version of process-improve, or None if it is absent."""
    try:
        return f"process-improve {metadata.version('process-improve')}"
    except metadata.PackageNotFoundError:
        return None


def time_process_improve(Y: np.ndarray, design: pd.DataFrame, *, drawn: int, wanted: int) -> Timing:
    """Time process-improve's ASCA fit, which includes a PCA of each effect, and its test."""
    from process_improve.multivariate import ASCA

    ASCA().fit(Y[:24, :10], design[:24])  # warm up
    model = ASCA(model="interactions")
    fixed = time_once(lambda: model.fit(Y, design))
    drawing = time_once(lambda: model.permutation_test(n_permutations=drawn, random_state=0))
    return extrapolate(fixed, drawing, drawn=drawn, wanted=wanted)
