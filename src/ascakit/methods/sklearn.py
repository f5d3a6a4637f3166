"""ASCA as a step of a scikit-learn pipeline. Only importing this module loads scikit-learn."""

from typing import Any, Self

import numpy as np
import pandas as pd

from ascakit._checks import InputError
from ascakit._extras import require
from ascakit._types import Floats
from ascakit.design.containers import has_row_labels, native
from ascakit.design.design import Coding, Names, SSType
from ascakit.design.formula import quoted
from ascakit.design.tables import as_design_table
from ascakit.factorize import asca
from ascakit.preprocess.mismatch import numbered

_base = require("sklearn.base", package="scikit-learn", extra="sklearn")
_validation = require("sklearn.utils.validation", package="scikit-learn", extra="sklearn")

__all__ = ["ASCATransformer"]


def _as_design(y: Any) -> Any:
    """Turn scikit-learn's usual target, a column without a name, into a table."""
    y = native(y)
    if isinstance(y, pd.Series):
        return y.to_frame("y" if y.name is None else y.name)
    if isinstance(y, pd.DataFrame | dict):
        return y
    return {"y": _validation.column_or_1d(y)}


def _are_row_numbers(labels: pd.Index) -> bool:
    return labels.name is None and labels.dtype.kind in "iu"


def _paired(responses: Any, y: Any) -> pd.DataFrame:
    """Return the design, labelled so that it pairs by position unless both tables have ids.

    Row numbers are no ids here: a pipeline's earlier steps number the rows of X anew.
    """
    design = as_design_table(_as_design(y))
    ours = responses.index if has_row_labels(responses) else pd.RangeIndex(responses.shape[0])
    theirs = design.index if has_row_labels(y) else pd.RangeIndex(len(design))
    if not (_are_row_numbers(ours) or _are_row_numbers(theirs)):
        return design
    _validation.check_consistent_length(ours, theirs)
    if (
        has_row_labels(y)
        and not (numbered(ours) or ours.equals(theirs))
        and ours.isin(theirs).all()
    ):
        raise InputError(
            "X and y have the same row numbers in different orders. To pair them by number, pass "
            "y.loc[X.index]; to pair them by position, y.set_axis(X.index)."
        )
    return design.set_axis(ours)


def _one_way_formula(design: Any) -> str:
    """Read a lone target as scikit-learn does: as classes, unless it holds fractions."""
    table = pd.DataFrame(design).infer_objects()
    if table.shape[1] != 1:
        raise InputError("y has several columns, so a formula is needed, such as formula='A * B'.")
    name, column = quoted(str(table.columns[0])), table.iloc[:, 0]
    continuous = column.dtype.kind == "f" and (column.dropna() % 1).any()
    return f"I({name})" if continuous else f"C({name})"


class ASCATransformer(
    _base.ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc, name-defined]
    _base.TransformerMixin,  # type: ignore[misc, name-defined]
    _base.BaseEstimator,  # type: ignore[misc, name-defined]
):
    """Project samples on the components of one effect of an ASCA model.

    ``fit(X, y)`` takes the design as `y`. ``transform(X)`` needs no design, so held-out samples
    are scored without their labels. Rows pair by position, unless `X` and `y` both have sample
    ids: an index that is named, or that is not of integers.

    Parameters
    ----------
    formula : str, optional
        The terms, made of the columns of `y`; an array is the column ``y``. Without it, `y` must
        be one column: a covariate if it holds fractions, and else a factor.
    term : str, optional
        The term, or sum of terms, to project on. The default is the sum of all fixed terms.
    n_components : int, optional
        The default is all that the effect has.
    random, fixed, covariates, ss_type, coding, reference, preprocess, scale
        As for :func:`ascakit.asca`.

    Attributes
    ----------
    model_ : ASCAModel
        The fitted model, for tests and plots.
    term_ : str
        The effect that samples are projected on.
    components_ : ndarray
        Its loadings, components x variables.
    explained_variance_ratio_ : ndarray
        Each component's share of the effect.

    References
    ----------
    Smilde et al. (2005), Bioinformatics 21:3043.

    Examples
    --------
    >>> import ascakit as ak
    >>> from ascakit.methods.sklearn import ASCATransformer
    >>> data = ak.datasets.load_nutrimouse()
    >>> step = ASCATransformer("genotype * diet", term="diet", scale="auto")
    >>> step.fit_transform(data.responses, data.design).shape
    (40, 4)
    """

    def __init__(
        self,
        formula: str | None = None,
        *,
        term: str | None = None,
        n_components: int | None = None,
        random: Names = (),
        fixed: Names = (),
        covariates: Names = (),
        ss_type: SSType = 3,
        coding: Coding = "sum",
        reference: Any = None,
        preprocess: Any = (),
        scale: Any = None,
    ) -> None:
        self.formula = formula
        self.term = term
        self.n_components = n_components
        self.random = random
        self.fixed = fixed
        self.covariates = covariates
        self.ss_type = ss_type
        self.coding = coding
        self.reference = reference
        self.preprocess = preprocess
        self.scale = scale

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        return tags

    def _checked(self, X: Any, **options: Any) -> Any:
        """Apply scikit-learn's checks, but keep a table's labels for matching and for errors."""
        X = X if hasattr(X, "tocsr") else native(X)
        array = _validation.validate_data(self, X, accept_sparse=["csr", "csc"], **options)
        return X if isinstance(X, pd.DataFrame) else array

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the model to the responses `X` and the design `y`."""
        if y is None:
            raise InputError("ASCA requires y to be passed, but the target y is None.")
        responses = self._checked(X, ensure_min_samples=2)
        design = _paired(responses, y)
        options = self.get_params(deep=False)
        formula, term, count = map(options.pop, ("formula", "term", "n_components"))
        model = asca(responses, formula or _one_way_formula(design), design, **options)
        fixed = " + ".join(name for name, each in model.design.terms.items() if not each.random)
        if not (term or fixed):
            raise InputError("The formula has no fixed term. Name the one to use with term=.")
        components = model.sca(term or fixed, count)
        self.model_, self.term_ = model, term or fixed
        self.components_ = components.loadings.to_numpy().T
        self.explained_variance_ratio_ = np.asarray(components.explained_variance_ratio)
        self._n_features_out = len(self.components_)
        return self

    def transform(self, X: Any) -> Floats:
        """Return the scores of samples, preprocessed as the training samples were."""
        _validation.check_is_fitted(self, "model_")
        responses = self._checked(X, reset=False)
        scores = self.model_.transform(responses, self.term_, self._n_features_out)
        return scores.to_numpy(copy=True)
