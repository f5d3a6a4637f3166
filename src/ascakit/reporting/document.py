"""One HTML file that tells a collaborator what was done and found."""

import os
import shutil
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from uuid import uuid4

from ascakit._extras import require
from ascakit._progress import ProgressOption
from ascakit._types import Seed
from ascakit.factorize import EffectModel
from ascakit.factorize.effect_model import check_model
from ascakit.inference.diagnostics.diagnose import diagnose
from ascakit.inference.permutation import PermutationTest, check_test_of, permutation_test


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
    progress: ProgressOption = "auto",
) -> Path:
    """Write a model's design, tests, figures, diagnostics and methods to one HTML file.

    The file needs no network and runs no script. It needs the extra ``ascakit[report]``.

    Parameters
    ----------
    model : EffectModel
    path : str or path
        The file to write. An earlier one is replaced only when the new one is complete, and hands
        on its permissions.
    test : PermutationTest, optional
        A test of this same model. The default is ``permutation_test(model, rng=rng)``.
    rng : int or Generator, default 0
        The source of randomness of that default test.
    title : str
        The heading of the page.
    order : str, optional
        The design column that holds the run order; see :func:`ascakit.diagnose`.
    progress : {"auto", True, False}
        ``"auto"`` shows a bar after two seconds, in a terminal or a notebook.

    Returns
    -------
    pathlib.Path
        The file that was written.

    Notes
    -----
    A term's scores are shown only with its p-value and its cross-validated scores. Where either
    cannot be had, the report says why and shows none.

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

    jinja2 = require("jinja2", package="jinja2", extra="report")
    check_model("report", model)
    target = _target(path)
    if test is not None:
        check_test_of(model, test)
    diagnosis = diagnose(model, order=order)
    if test is None and any(model.design.error_terms.values()):
        test = permutation_test(model, rng=rng, progress=progress)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    source = files("ascakit.reporting").joinpath("report.html.jinja").read_text(encoding="utf-8")
    content = page_content(model, test, diagnosis, progress)
    _write_whole(target, environment.from_string(source).render(title=title, **content))
    return target
