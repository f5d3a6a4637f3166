"""ANOVA-PCA: the principal components of an effect plus error, which may be reduced."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_count, counted
from ascakit._interrupts import interruptibly
from ascakit._linalg import transposed
from ascakit._progress import ProgressOption
from ascakit._result import Section
from ascakit._structured import Matrix
from ascakit._types import Floats, Seed
from ascakit.design.effects import EffectMap
from ascakit.factorize import ASCAModel
from ascakit.factorize.components import Components, pca_fields
from ascakit.factorize.effects import Effect, errors_and_residuals
from ascakit.factorize.sca import term_labels
from ascakit.factorize.svd import leading_axes, principal_axes
from ascakit.inference.resampling.engine import Resampling, min_p, p_value
from ascakit.inference.resampling.redrawing import Redrawn, redraw
from ascakit.inference.uncertainty.refitting import fixed_terms
from ascakit.methods.pls import squares
from ascakit.methods.shared_steps import check_estimable, check_least_squares, rounding_ss

SCORES_TESTED = 2
_ALPHA = 0.05


def _axes(tables: Floats) -> Floats:
    """Return the principal axes of each table of a stack, the leading one first."""
    products = transposed(tables) @ tables
    cost = products.size * products.shape[-1]
    return np.asarray(interruptibly(lambda: np.linalg.eigh(products)[1], cost)[..., ::-1])


def _share(effect: Floats, error: Floats, count: int) -> Floats:
    """Return ``|M V|² / (|M V|² + |E V|²)``, for the leading axes V of effect M plus error E."""
    leading = _axes(effect + error)[..., :count]
    between, within = squares(effect @ leading), squares(error @ leading)
    return between / (between + within)


def _separations(
    basis: Matrix,
    effect_map: EffectMap,
    error_map: EffectMap | None,
    count: int,
    most: int,
    values: Floats,
) -> Floats:
    """Return the effect's share of the leading scores, for each table and each reduction."""
    coordinates = basis.T @ values
    effect = (basis @ effect_map.span) @ (effect_map.estimator @ coordinates)
    if error_map is not None:
        coordinates = coordinates - error_map.span @ (error_map.estimator @ coordinates)
    error = values - basis @ coordinates
    shares = [_share(effect, error, count)]
    for axis in np.moveaxis(_axes(error)[..., :most], -1, 0) if most else ():
        error -= (error @ axis[..., None]) * axis[:, None]
        shares.append(_share(effect, error, count))
    # Rounding must not rank shares that are all 0, or all 1.
    return np.stack(shares, axis=-1).round(12)


def _test_table(drawn: Redrawn) -> pd.DataFrame:
    """Test each reduction, and adjust for their number by min-P."""
    columns = {
        "separation": drawn.observed,
        "p_value": p_value(drawn.observed, drawn.null, exact=drawn.exact),
        "p_adjusted": min_p(drawn.observed, drawn.null, exact=drawn.exact),
    }
    return pd.DataFrame(columns).rename_axis("reduce")


def _separation_test(
    model: ASCAModel,
    terms: tuple[str, ...],
    most: int,
    resampling: Resampling,
) -> tuple[pd.DataFrame, str]:
    """Test each reduction up to `most`. Return the table, and how the null data were drawn."""
    design = model.design
    random = errors_and_residuals(design, terms)[:-1]
    maps = design.effect_map(terms), design.effect_map(random) if random else None
    count = min(sum(design.df[name] for name in terms), SCORES_TESTED)
    statistics = partial(_separations, design.space.row_basis, *maps, count, most)
    drawn = redraw(model, " + ".join(terms), statistics, resampling)
    table = _test_table(drawn)
    return table, drawn.described(table["p_value"].min())


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class APCA(Components):
    """The components of an effect plus error. :func:`apca` makes one.

    It has the attributes of :class:`~ascakit.factorize.Components`, and these.

    Attributes
    ----------
    reduce : int
        How many components were taken out of the error.
    table : DataFrame or None
        With a test, for each reduction from 0 to `reduce`: the ``separation``, its ``p_value``,
        and ``p_adjusted``, which allows for trying them all.
    scheme : str
        How the test drew its null data; empty without one.
    """

    reduce: int
    table: pd.DataFrame | None
    scheme: str
    _model: ASCAModel

    @property
    def smallest_reduction(self) -> int | None:
        """The first reduction whose adjusted p-value is at most 0.05; None if there is none."""
        if (table := self.table) is None:
            raise InputError("No test was run. Pass n_permutations= to apca.")
        return next(iter(table.index[table["p_adjusted"] <= _ALPHA].tolist()), None)

    def _sections(self) -> Iterator[Section]:
        yield from Components._sections(self)
        if self.reduce:
            yield f"The error was reduced by taking out {counted(self.reduce, 'component')}."
        if (table := self.table) is not None:
            yield f"Tested by {self.scheme}:"
            yield table


def apca(
    model: ASCAModel,
    term: str,
    reduce: int = 0,
    *,
    n_components: int | None = None,
    n_permutations: int | None = None,
    rng: Seed = None,
    progress: ProgressOption = "auto",
) -> APCA:
    """Find the principal components of an effect plus error (ANOVA-PCA).

    The error is the residuals, and the term's error term if that is a random term. As in ASCA,
    the effect is not centred again.

    Parameters
    ----------
    model : ASCAModel
        A fit from :func:`ascakit.asca`.
    term : str
        A fixed term, or a sum of them.
    reduce : int, default 0
        Take this many leading components out of the error first. Taking all gives ASCA, so any
        factor separates in the end.
    n_components : int, optional
        The default is the effect's degrees of freedom, and at least two.
    n_permutations : int, optional
        Test every reduction from 0 to `reduce` against this many null draws, each decomposed and
        reduced anew. The statistic is the effect's share of the sum of squares of the first two
        scores, or of the first if the term has one degree of freedom.
    rng : int or numpy.random.Generator, optional
    progress : bool or "auto", default "auto"

    Returns
    -------
    APCA

    See Also
    --------
    anova_pls : The PLS components of the same table.
    cross_validate : Classifies left-out samples by these components.
    pc_anova : PCA first, and ANOVA of the scores.

    References
    ----------
    Harrington et al. (2005), Anal. Chim. Acta 544:118.
    Climaco-Pinto, Barros, Locquet, Schmidtke & Rutledge (2009), Anal. Chim. Acta 653:131.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> reduced = ak.apca(model, "diet", reduce=1, n_permutations=99, rng=0)
    >>> reduced.table.index.tolist()
    [0, 1]
    >>> ax = ak.viz.scores(reduced)
    """
    check_least_squares("apca", model)
    terms, design, data = fixed_terms("apca", model, term), model.design, model.decomposition
    check_estimable("apca", model, terms)
    reduce, errors = check_count("reduce", reduce, 0), errors_and_residuals(design, terms)
    name, rounding = " + ".join(terms), rounding_ss(model)
    effect = Effect.of(design, data, terms)
    rank = len(leading_axes(effect.core, None, repr(name), rounding).ss)
    matrix = Effect.of(design, data, errors).matrix()
    if reduce:
        loadings = principal_axes(matrix, reduce, rounding)[1]
        if (available := loadings.shape[1]) < reduce:
            raise InputError(
                f"reduce={reduce} is too many: the error has {counted(available, 'component')}."
            )
        matrix -= (matrix @ loadings) @ loadings.T
    matrix += effect.matrix()
    what = f"{name} + {'reduced ' if reduce else ''}{' + '.join(errors)}"
    axes = leading_axes(matrix, n_components, repr(what), rounding, max(rank, SCORES_TESTED))
    table, scheme = None, ""
    if n_permutations is not None:
        table, scheme = _separation_test(
            model, terms, reduce, Resampling.of(n_permutations, rng, progress)
        )
    return APCA(
        method="APCA",
        term=name,
        **pca_fields(model, matrix, axes),
        explained_of=what,
        labels=term_labels(design, terms).set_axis(model.samples),
        reduce=reduce,
        table=table,
        scheme=scheme,
        _design=design,
        _model=model,
    )
