"""Principal components of a table, for a first look."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, cast

import pandas as pd

from ascakit._checks import InputError, counted
from ascakit._linalg import squared_norm
from ascakit._tolerances import ZERO_SS
from ascakit.design import Design
from ascakit.factorize.components import Components, pca_fields
from ascakit.factorize.svd import leading_axes
from ascakit.preprocess.pipeline import Pipeline
from ascakit.preprocess.quality import read_table
from ascakit.preprocess.scaling import ResidualSD


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PCA(Components):
    """Principal components that no design had a part in. :func:`pca` makes one.

    It has the attributes of :class:`Components`, and these.

    Attributes
    ----------
    annotations : DataFrame
        The design's columns, in the order of the samples. Score plots take their names.
    pipeline : Pipeline
        The preprocessing.
    n_missing : int
        The number of missing values, which were set to their variables' means.
    """

    annotations: pd.DataFrame
    pipeline: Pipeline
    n_missing: int

    def _reading(self) -> list[str]:
        gaps = f"{counted(self.n_missing, 'missing value')} counted as the variable's mean."
        return [f"The data were {self.pipeline}.", *[gaps] * bool(self.n_missing)]


def pca(
    responses: Any,
    design: Any = None,
    n_components: int | None = None,
    preprocess: Any = (),
    scale: Any = None,
) -> PCA:
    """Return the principal components of the preprocessed and centred table (PCA).

    The loadings P are the leading right singular vectors of that table X, and the scores ``X P``.

    Parameters
    ----------
    responses : table
        Samples x variables. A missing value counts as its variable's mean, which draws a sample
        with many of them towards the centre.
    design : table, optional
        Anything known of the samples, matched as in :func:`asca`. It has no part in the
        components. ``viz.scores`` takes the name of any column as `color`, `marker` or `fill`.
    n_components : int, optional
        The default is all.
    preprocess, scale
        As in :func:`asca`, but for those that need a model: ``"residual"`` and ``WithinLevels``.

    Returns
    -------
    PCA

    See Also
    --------
    pcoa : The same for other distances.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> axes = ak.pca(data.responses, data.design, scale="auto")
    >>> ax = ak.viz.scores(axes, color="diet", marker="genotype")
    """
    pipeline = Pipeline(preprocess, scale)
    if pipeline.centrings or any(isinstance(s, ResidualSD) for s in pipeline.scalings):
        raise InputError(
            "pca fits no model, so it has no residuals and no levels to centre within. Fit one "
            "with asca, and pass model.preprocessed or model.without('batch')."
        )
    data, table = read_table(responses, design)
    data.refuse_empty_variables()
    # The steps and scalings that remain read no more of a design than its table.
    values = pipeline.fit(data, cast(Design, SimpleNamespace(table=table)))[1]
    rounding = ZERO_SS * squared_norm(values)
    axes = leading_axes(values, n_components, "The centred table", rounding, most=len(values) - 1)
    missing_mask = data.missing_mask
    return PCA(
        method="PCA",
        term="the data",
        **pca_fields(pipeline.kept(data), values, axes),
        explained_of="the total",
        labels=pd.DataFrame(index=data.samples),
        annotations=table.copy(),
        pipeline=pipeline,
        n_missing=0 if missing_mask is None else int(missing_mask.sum()),
    )
