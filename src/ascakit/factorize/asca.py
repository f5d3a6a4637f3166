"""ANOVA-simultaneous component analysis."""

from math import prod
from typing import Any

import numpy as np

from ascakit._checks import InputError, as_names, check_choice, listing
from ascakit.design import Design
from ascakit.design.containers import has_row_labels
from ascakit.design.design import Coding, Names, SSType
from ascakit.design.expressions import factor_argument
from ascakit.design.formula import parse, quoted, spelling
from ascakit.design.stored import MOST_COPIED_ENTRIES, StoredTable, check_loadable, stored
from ascakit.factorize.censored.detection_limits import read_limit
from ascakit.factorize.censored.model import CensoredModel
from ascakit.factorize.model import ASCAModel
from ascakit.factorize.weighted import WeightedModel
from ascakit.preprocess.intake import Responses, read_stored_tables, read_tables
from ascakit.preprocess.pipeline import Pipeline


def _unfitted_factors(formula: str, pipeline: Pipeline) -> list[str]:
    """Name the factors that the data are centred within, and that the formula lacks."""
    used = {spelling(factor_argument(code) or code).casefold() for code in parse(formula).codes}
    centred = dict.fromkeys(step.factor for step in pipeline.centrings)
    return [name for name in centred if name.casefold() not in used]


def _table_to_stream(responses: Any, pipeline: Pipeline, missing: str) -> StoredTable | None:
    """Return a stored table if it is to be read in chunks, and None if it is to be loaded."""
    if (table := stored(responses)) is None or prod(table.shape) <= MOST_COPIED_ENTRIES:
        return None
    if missing != "raise":
        check_loadable(table.shape, f'missing="{missing}"')
    elif not pipeline.streams(wide=table.wide):
        check_loadable(table.shape, f"This preprocessing ({pipeline})")
    else:
        return table
    return None


def _refuse_unobserved_cells(responses: Responses, design: Design) -> None:
    """Refuse samples with no value at all, if nothing else shows their level or cell."""
    missing_mask = responses.missing_mask
    if missing_mask is None or not (empty_rows := missing_mask.all(axis=1)).any():
        return
    for term in design.terms.values():
        level = design.levels(term.factors)
        if not term.random and (unobserved := ~np.isin(level, level[~empty_rows])).any():
            raise InputError(
                f"Nothing was observed in the samples {listing(responses.samples[unobserved])}, "
                f"which leaves {term.name!r} an empty level or cell. Drop them from both tables, "
                "so that the model is of the cells that were measured."
            )


def asca(
    responses: Any,
    formula: str | Design,
    design: Any = None,
    *,
    random: Names = (),
    fixed: Names = (),
    covariates: Names = (),
    ss_type: SSType = 3,
    coding: Coding = "sum",
    reference: Any = None,
    preprocess: Any = (),
    scale: Any = None,
    missing: str = "raise",
    limit: Any = None,
    weights: Any = None,
) -> ASCAModel:
    """Split a table of responses into the effects of a design (ASCA, ASCA+).

    Every variable is fitted by least squares to the same linear model. A term's sum of squares
    is added up over the variables, and its F divides by the error term that the design's
    expected mean squares call for.

    Parameters
    ----------
    responses : DataFrame, Series or array
        Samples x variables. Data in memory are copied. A NumPy memmap or a Dask array of more than
        8 MB is referenced and read in chunks, so it may be larger than memory.
    formula : str or Design
        The terms, such as ``"A * B"``, ``"A/S"`` or ``"group * time + (1|subject)"``. A ready
        :class:`Design` brings its own table and options.
    design : DataFrame or mapping of columns, optional
        One row for each sample. Two tables with row labels are matched by them, anything else by
        position. Without it, the formula's columns are taken out of `responses`.
    random, fixed : str or sequence of str
        Factors that are random, or fixed. A nested factor is random unless it is named in `fixed`.
    covariates : str or sequence of str
        Numeric columns to fit as slopes. They are centred.
    ss_type : {1, 2, 3, "simultaneous"}
        A term's sum of squares is taken after the terms before it (1), after all that do not
        contain it (2) or after all others (3), or is the squared norm of its effect matrix.
    coding : {"sum", "weighted", "reference"} or mapping
        The coding of all factors, or of each.
    reference : mapping or level, optional
        The reference level of reference-coded factors. The default is the first level.
    preprocess : str, step or list of them
        Steps that are applied in order, before scaling: ``"sum"``, ``"median"``, ``"pqn"``,
        ``"clr"``, ``"snv"``, ``"baseline"``, ``"savgol"``, ``"log"``, ``"sqrt"``, ``"boxcox"``,
        ``"yeojohnson"``, ``"rank"``, ``"glog"``, ``"msc"``, ``"emsc"``, a function, a scikit-learn
        transformer, or objects from :mod:`ascakit.preprocess`, which take options.
    scale : {None, "auto", "pareto", "range", "residual"}, scaling or list of them
        Divide each variable by its standard deviation, the square root of that, its range or its
        residual standard deviation. :mod:`ascakit.preprocess` has more.
    missing : {"raise", "impute", "censored"}
        What to do about missing responses. ``"impute"`` fits each variable to the samples in
        which it was observed, and imputes the others from that fit. The table and the tests count
        only what was observed. Whether a value is missing must not depend on its size.
        ``"censored"`` takes NaN as below the detection limit, and fits each variable by
        censored-normal (Tobit) regression.
    limit : number, array, Series, DataFrame or {"variable", "sample"}, optional
        For ``missing="censored"``: the detection limit of all values, or of each variable, sample
        or value, in the units of `responses`. By default the table shows whether the variables or
        the samples have limits, and where they lie; a word settles which.
    weights : array, Series, DataFrame or str, optional
        Inverse variances, as in R's ``lm``: one for each sample, one for each value, or the name of
        a design column. A weight of zero makes a value missing. ``"voom"`` estimates them for read
        counts, with ``preprocess=["tmm", "logcpm"]``.

    Returns
    -------
    ASCAModel

    See Also
    --------
    permutation_test : p-values for the terms.
    rm_asca, limm_pca : Effects from linear mixed models.
    rebalanced_asca : Loadings in which every cell has the same weight.

    References
    ----------
    Smilde et al. (2005), Bioinformatics 21:3043. Thiel, Féraud & Govaerts (2017),
    J. Chemometrics 31:e2895.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> model.table["df"].tolist()
    [1, 4, 4, 30, 39]
    """
    check_choice("missing", missing, ("raise", "impute", "censored"))
    if limit is not None and missing != "censored":
        raise InputError('limit= is a detection limit, and needs missing="censored".')
    if weights is not None and missing == "censored":
        raise InputError("A censored fit takes no weights. Leave out weights=.")
    pipeline = Pipeline(preprocess, scale)
    if pipeline.centrings and isinstance(formula, str):
        added = _unfitted_factors(formula, pipeline)
        formula = " + ".join([*map(quoted, added), formula.strip().removeprefix("~").strip()])
        fixed = [*as_names(fixed), *(name for name in added if name not in as_names(random))]
    table = _table_to_stream(responses, pipeline, missing)
    data, parsed_design = (read_tables if table is None else read_stored_tables)(
        responses if table is None else table,
        formula,
        design,
        random=random,
        fixed=fixed,
        covariates=covariates,
        ss_type=ss_type,
        coding=coding,
        reference=reference,
    )
    if missing == "censored":
        limit = read_limit(limit, data)
        if data.incomplete:
            return CensoredModel.of(data, parsed_design, pipeline, limit)
    data.refuse_empty_variables()
    if missing == "raise":
        data.refuse_missing(
            'If they were too low to detect, as is usual in peak tables, pass missing="censored". '
            'If they were lost for reasons unrelated to their size, pass missing="impute".'
        )
    _refuse_unobserved_cells(data, parsed_design)
    if weights is None:
        return ASCAModel.fit(data, parsed_design, pipeline)
    model = WeightedModel.read(
        data, parsed_design, pipeline, weights, labelled=has_row_labels(responses)
    )
    _refuse_unobserved_cells(model.responses, parsed_design)
    return model
