"""LiMM-PCA: mixed models for the principal component scores of the data."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ascakit._checks import InputError, check_count, counted
from ascakit._linalg import squared_norm
from ascakit._result import Section
from ascakit._tolerances import ZERO_SS_AFTER_STEPS
from ascakit._types import Floats
from ascakit.design.design import Names, SSType
from ascakit.design.mixed import MixedLayout
from ascakit.factorize.components import Components, pca_fields
from ascakit.factorize.mixed.effects import MixedEffects
from ascakit.factorize.mixed.fitted import MixedModel, read_mixed_tables
from ascakit.factorize.svd import leading_axes
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.pipeline import Pipeline

_DEFAULT_COMPONENTS = 10
_AUGMENTATION_QUANTILE = 0.95


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LiMMPCA(MixedModel):
    """Principal component scores, split by mixed models. :func:`limm_pca` makes one.

    Variances, coefficients and dimensions have a column for each score. Effects, means and
    loadings are mapped back to the variables.

    Attributes
    ----------
    pca : Components
        The first step: the scores that are modelled, and their share of the data.
    """

    method = "LiMM-PCA"

    pca: Components

    @classmethod
    def fit(
        cls, responses: Responses, layout: MixedLayout, pipeline: Pipeline, count: int | None
    ) -> Self:
        """Fit complete responses that are already matched to the design."""
        preprocessing, values = pipeline.fit(responses, layout.design)
        if not (total := squared_norm(values)):
            raise InputError("The responses do not vary: every variable is the same throughout.")
        axes = leading_axes(
            values, count, "the table", ZERO_SS_AFTER_STEPS * total, _DEFAULT_COMPONENTS
        )
        fields = pca_fields(pipeline.kept(responses), values, axes)
        pca = Components(
            method="PCA",
            term="the data",
            **fields,
            explained_of="the total",
            labels=layout.design.labels().set_axis(responses.samples),
        )
        return cls(
            design=layout.design,
            responses=responses,
            pipeline=pipeline,
            preprocessing=preprocessing,
            parts=MixedEffects.of(layout, fields["scores"].to_numpy(), reml=True),
            axes=axes.loadings,
            pca=pca,
        )

    def _fitted_to(self, responses: Responses, layout: MixedLayout) -> Self:
        return self.fit(responses, layout, self.pipeline, self.pca.n_components)

    def _error_matrix(self, terms: tuple[str, ...], errors: tuple[str, ...]) -> Floats:
        from scipy.special import fdtri

        parts = self.parts
        # The F distribution needs a degree of freedom, and a variance of zero leaves none.
        term_df = np.maximum(sum(parts.dimensions[name] for name in terms), 1)
        error = np.zeros_like(parts.values)
        for name in errors:
            error_df = np.maximum(parts.dimensions[name], 1)
            factor = np.sqrt(term_df / error_df * fdtri(term_df, error_df, _AUGMENTATION_QUANTILE))
            error += factor * parts.matrix((name,))
        return error

    def _sections(self) -> Iterator[Section]:
        yield from super()._sections()
        shares = self.pca.explained_variance_ratio
        yield (
            f"The model is of {counted(len(shares), 'score')}, with {100 * shares.sum():.3g}% of "
            "the total sum of squares. Percents are of their variance."
        )


def limm_pca(
    responses: Any,
    formula: str,
    design: Any = None,
    *,
    n_components: int | None = None,
    random: Names = (),
    fixed: Names = (),
    covariates: Names = (),
    ss_type: SSType = 3,
    preprocess: Any = (),
    scale: Any = None,
) -> LiMMPCA:
    """Fit a sum-coded linear mixed model, by REML, to each principal component of the data.

    Parameters
    ----------
    responses, design, random, fixed, covariates, preprocess, scale
        As in :func:`asca`. The responses must be complete.
    formula : str
        As in :func:`rm_asca`, with nested or crossed random terms and random slopes.
    n_components : int, optional
        The number of scores to model. The default is 10, or all if the data have fewer. An effect
        that lies outside them is not seen.
    ss_type : {1, 2, 3, "simultaneous"}
        For :func:`permutation_test`, which tests all variables and not only the scores.

    Returns
    -------
    LiMMPCA

    See Also
    --------
    gllr_test, permutation_test : p-values for the terms.
    rm_asca : A mixed model for each variable.

    Notes
    -----
    Augmented scores add the error term times ``sqrt(a / b * F(0.95; a, b))``, where a and b are
    the effective dimensions of the term and its error in that score, each at least 1.

    References
    ----------
    Martin and Govaerts (2020). LiMM-PCA: combining ASCA+ and linear mixed models to analyse
    high-dimensional designed data. Journal of Chemometrics 34, e3232.

    Examples
    --------
    >>> import ascakit as ak
    >>> oats = ak.datasets.load_oats()
    >>> model = ak.limm_pca(oats.responses, "variety * nitrogen + (1|block/variety)", oats.design)
    >>> model.variance_components["PC1"].round(1).to_dict()
    {'block': 214.5, 'block:variety': 106.1, 'Residuals': 177.1}
    """
    count = None if n_components is None else check_count("n_components", n_components)
    pipeline = Pipeline(preprocess, scale)
    options = {"random": random, "fixed": fixed, "covariates": covariates, "ss_type": ss_type}
    data, layout = read_mixed_tables(responses, formula, design, pipeline, **options)
    data.refuse_missing(
        "PCA needs complete data. Use rm_asca, which fits each variable to its observed samples, "
        'or for non-detects asca(..., missing="censored").'
    )
    return LiMMPCA.fit(data, layout, pipeline, count).announced()
