"""One HTML file that tells a collaborator what was done and found."""

import os
import shutil
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any
from uuid import uuid4

from ascakit._extras import require
from ascakit._progress import ProgressOption
from ascakit._types import Seed
from ascakit.factorize import EffectModel
from ascakit.inference.permutation import PermutationTest
from ascakit.reporting.analysis import Analysis, Curves, Moderate


def _target(path: str | os.PathLike[str]) -> Path:
    """Refuse a place that cannot take a file, before any work is done."""
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{str(path)!r} is a folder. Name a file, such as 'report.html'.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {str(target.parent)!r} does not exist. Create it.")
    return target


def _copy_access(earlier: Path, draft: Path) -> None:
    """Hand on a file's group, owner, mode and access lists, as far as the system allows."""
    if hasattr(os, "chown"):
        status = earlier.stat()
        # Anyone may choose among their own groups, but only root may give a file away.
        with suppress(OSError):
            os.chown(draft, -1, status.st_gid)
            os.chown(draft, status.st_uid, -1)
    with suppress(OSError):
        shutil.copystat(earlier, draft)
        os.utime(draft)


def _write_whole(target: Path, text: str) -> None:
    """Replace a file in one step, so that a failure leaves the earlier one as it was."""
    draft = target.with_name(f".{uuid4().hex}.tmp")
    try:
        if replacing := target.exists():
            draft.touch(0o600)  # the earlier file may be private
        draft.write_text(text, encoding="utf-8")
        if replacing:
            _copy_access(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def report(
    model: EffectModel,
    path: str | os.PathLike[str],
    test: PermutationTest | None = None,
    rng: Seed = 0,
    *,
    title: str = "ASCA report",
    order: str | None = None,
    moderate: Moderate = "auto",
    curves: Curves = "auto",
    qc: Any = None,
    qc_before: Any = None,
    progress: ProgressOption = "auto",
) -> Path:
    """Write a model's design, tests, follow-up, figures and methods to one HTML file.

    The file needs no network and runs no script. It needs the extra ``ascakit[report]``.

    Parameters
    ----------
    model : EffectModel
        Of any kind. What does not suit it is left out.
    path : str or path
        The file to write. An earlier one is replaced only when the new one is complete, and hands
        on its permissions.
    test : PermutationTest, optional
        A test of this same model. The default is ``permutation_test(model, rng=rng)``, but for
        random terms of over 1,000 levels. Follow-up tests take its seed and its terms, but not
        its `method`. With `blocks` they are left out.
    rng : int or Generator, default 0
        The source of randomness of that default test.
    title : str
        The heading of the page.
    order : str, optional
        The design column that holds the run order; see :func:`ascakit.diagnose`.
    moderate : {"auto", False, True, "trend"}
        For the tests of each variable; see :func:`ascakit.anova`. ``"auto"`` moderates for voom and
        for non-detects, and with a trend for other log counts per million.
    curves : {"auto", False, True}
        Whether the variables are the points of a curve, in order, which then gets
        :func:`ascakit.regions`. ``"auto"`` says so if they are labelled by evenly spaced places, or
        had a step that is meant for spectra, such as ``"savgol"``.
    qc : table, optional
        Pooled QC samples x variables in their run order, treated as the responses were before the
        fit. They are drawn on the fitted scores.
    qc_before : table, optional
        The same samples before the drift was corrected, to show what that gained.
    progress : {"auto", True, False}
        ``"auto"`` shows a bar after two seconds, in a terminal or a notebook.

    Returns
    -------
    pathlib.Path
        The file that was written.

    See Also
    --------
    tables : The same results for all variables, for a supplement.

    Notes
    -----
    A term's scores are shown only with its p-value and its cross-validated scores. Where either
    cannot be had, the report says why and shows none. A :func:`glm_asca` model has no
    cross-validation, so its scores are shown only for terms with an effect.

    References
    ----------
    Smilde et al. (2005). ANOVA-simultaneous component analysis (ASCA): a new tool for analyzing
    designed metabolomics data. Bioinformatics 21, 3043-3048.

    Examples
    --------
    >>> import tempfile
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype", data.design, scale="auto")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ak.report(model, f"{folder}/mice.html").name
    'mice.html'
    """
    # Imported here, because drawing loads matplotlib.
    from ascakit.reporting.content import page_content
    from ascakit.reporting.quality import QualityControls

    jinja2 = require("jinja2", package="jinja2", extra="report")
    target = _target(path)
    controls = QualityControls.read(model, qc, qc_before)
    analysis = Analysis.of(
        model, test, rng, order=order, moderate=moderate, curves=curves, progress=progress
    )
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    source = files("ascakit.reporting").joinpath("report.html.jinja").read_text(encoding="utf-8")
    content = page_content(analysis, controls)
    _write_whole(target, environment.from_string(source).render(title=title, **content))
    return target
