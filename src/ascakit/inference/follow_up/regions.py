"""Where along a spectrum, a chromatogram or a time course a term acts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_choice, check_share, counted
from ascakit._progress import ProgressOption
from ascakit._result import Result, Section
from ascakit._tolerances import RANK_TOLERANCE
from ascakit._types import Bools, Floats, Ints, Seed
from ascakit.factorize.effect_model import EffectModel, check_model
from ascakit.inference.follow_up.max_t import variable_test
from ascakit.inference.follow_up.tfce import tfce
from ascakit.inference.resampling.engine import NullDistribution, Resampling
from ascakit.inference.resampling.per_variable import VariableTest
from ascakit.inference.resampling.terms import FitUnderTest
from ascakit.preprocess.spectral_axis import bands

_METHODS = {"cluster": "cluster mass", "tfce": "threshold-free cluster enhancement"}
# The customary cluster-forming threshold, which moves the power and not the level.
_FORMING_P = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Regions(Result):
    """The stretches of a curve in which a term acts. :func:`regions` makes one.

    Attributes
    ----------
    term, method : str
    alpha : float
    table : DataFrame
        In the order of the variables: each region's ``start`` and ``end`` (labels, inclusive),
        ``n_variables``, ``mass`` (the sum of its F) and family-wise ``p_value``. By cluster mass,
        these are all runs above the threshold. By TFCE they are the runs with p at most `alpha`,
        each with its smallest.
    p_value : Series
        For each variable: its TFCE p-value, or that of its cluster, and 1 outside clusters.
    f : Series
        Each variable's F, with an error that allows for unequal variances.
    threshold : float
        The F above which variables form clusters; NaN for TFCE.
    means : DataFrame or None
        The term's marginal means, levels x variables, in the data's units. A slope has none.
    scheme : str
        How the null draws were made.
    seed : int
        Passing it as ``rng`` repeats the test.
    """

    term: str
    method: str
    alpha: float
    table: pd.DataFrame
    p_value: pd.Series
    f: pd.Series
    threshold: float
    means: pd.DataFrame | None
    scheme: str
    seed: int
    _ends: Ints
    _p_minimum: float
    _reading: str

    def _sections(self) -> Iterator[Section]:
        table = self.table
        found = table[table["p_value"] <= self.alpha]
        yield (
            f"Regions of {self.term}, by {_METHODS[self.method]}: {counted(len(found), 'region')} "
            f"with p <= {self.alpha:g}, in {counted(len(self.f), 'variable')}"
        )
        yield self._reading
        if len(found):
            yield found
            yield "The term acts somewhere in each region. Its edges are not tested."
        if (table["p_value"] <= self._p_minimum).any():
            yield f"p = {self._p_minimum:.3g} is the smallest that these draws allow."
        yield f"Repeat with rng={self.seed}."


def _runs(inside: Bools, starts: Ints) -> tuple[Ints, Ints]:
    """Return the flat places of the marked points, and where among them each run begins.

    A run ends with its row, and before the start of a band.
    """
    places, is_start = np.flatnonzero(inside), np.zeros(inside.shape[-1], dtype=bool)
    is_start[starts] = True
    begins = (np.diff(places, prepend=-2) > 1) | is_start[places % len(is_start)]
    return places, np.flatnonzero(begins)


@dataclass(frozen=True, eq=False)
class _ClusterMass:
    """The sum of F over each run above a threshold (Maris & Oostenveld 2007)."""

    test: VariableTest
    starts: Ints
    threshold: float

    def _masses(self, shares: Floats) -> tuple[Ints, Ints, Floats]:
        df, error_df = self.test.df
        places, firsts = _runs(shares > 1 / (1 + error_df / (df * self.threshold)), self.starts)
        return places, firsts, np.add.reduceat(self.test.f(shares.take(places)), firsts)

    def scores(self, shares: Floats) -> Floats:
        """Give each variable the mass of its cluster, or 0."""
        (places, firsts, masses), scores = self._masses(shares), np.zeros(len(shares))
        scores[places] = masses.repeat(np.diff(firsts, append=len(places)))
        return scores

    def maxima(self, shares: Floats) -> Floats:
        """Return the largest mass of each draw."""
        (places, firsts, masses), maxima = self._masses(shares), np.zeros(len(shares))
        np.maximum.at(maxima, places[firsts] // shares.shape[1], masses)
        return maxima


@dataclass(frozen=True, eq=False)
class _Enhancement:
    """TFCE of sqrt(F), which is on the scale of t."""

    test: VariableTest
    starts: Ints
    threshold = np.nan

    def scores(self, shares: Floats) -> Floats:
        """Score each variable, in the data or in each draw."""
        t = np.sqrt(self.test.f(np.maximum(np.atleast_2d(shares), 0)))
        return tfce(t, self.starts).reshape(shares.shape)

    def maxima(self, shares: Floats) -> Floats:
        """Return the largest score of each draw."""
        return np.asarray(self.scores(shares).max(axis=1))


def _familywise(scores: Floats, maxima: NullDistribution) -> Floats:
    """Return the share of the draws whose largest score reaches each of these."""
    # A draw that repeats the data must tie, although F keeps fewer digits than its share.
    below = np.searchsorted(np.sort(maxima.null), scores * (1 - RANK_TOLERANCE))
    count = len(maxima.null) + (not maxima.exact)
    return np.asarray((count - below) / count)


def _table(
    variables: pd.Index, inside: Bools, starts: Ints, f: Floats, p: Floats
) -> tuple[pd.DataFrame, Ints]:
    """Tabulate the runs of the marked variables. Also return the positions of their two ends."""
    places, firsts = _runs(inside, starts)
    sizes, labels = np.diff(firsts, append=len(places)), variables.to_flat_index()
    ends = places[np.column_stack([firsts, firsts + sizes - 1])]
    columns = {
        "start": labels[ends[:, 0]],
        "end": labels[ends[:, 1]],
        "n_variables": sizes,
        "mass": np.add.reduceat(f[places], firsts),
        "p_value": np.minimum.reduceat(p[places], firsts),
    }
    return pd.DataFrame(columns), ends


def regions(
    model: EffectModel,
    term: str,
    method: str = "cluster",
    *,
    alpha: float = 0.05,
    threshold: float | None = None,
    n_permutations: int = 1999,
    rng: Seed = None,
    progress: ProgressOption = "auto",
) -> Regions:
    """Find the stretches of a curve in which a term acts, with family-wise p-values.

    The variables must be in the order of their axis. If their labels are numbers, a removed band
    splits a region.

    Parameters
    ----------
    model : EffectModel
        A mixed model is tested by least squares.
    term : str
    method : {"cluster", "tfce"}
        ``"cluster"`` adds up F over each run above a threshold. ``"tfce"`` integrates over all
        thresholds, and gives each variable a p-value.
    alpha : float
        The level at which regions are reported.
    threshold : float, optional
        The F that forms clusters. The default is the 95% point of its F distribution.
    n_permutations : int
        The number of random draws of each kind.
    rng : int or Generator, optional
        The source of randomness.
    progress : {"auto", True, False}
        ``"auto"`` shows a bar after two seconds, in a terminal or a notebook.

    Returns
    -------
    Regions

    See Also
    --------
    anova : With ``adjust="max_t"``, family-wise tests of single variables.
    ascakit.viz.regions : Shades them on the mean curves.

    Notes
    -----
    A p-value says that the term acts somewhere in the region, and nothing about where it begins.

    A region is compared with the largest one of each null draw. The draws shuffle the term's
    exchangeable units, flip their signs and, if the groups' variances differ, shuffle them at a
    common variance. The largest of these p-values counts. Missing values are imputed from the model
    without the term, so they add no effect.

    References
    ----------
    Maris & Oostenveld (2007), J. Neurosci. Methods 164:177. Smith & Nichols (2009), NeuroImage
    44:83. Winkler et al. (2014), NeuroImage 92:381.

    Examples
    --------
    >>> import ascakit as ak
    >>> import numpy as np
    >>> curves = np.random.default_rng(2).normal(size=(20, 200))
    >>> curves[:10, 80:100] += 3
    >>> model = ak.asca(curves, "group", {"group": ["treated"] * 10 + ["control"] * 10})
    >>> found = ak.regions(model, "group", rng=0).table
    >>> found.loc[found["p_value"] <= 0.05, ["start", "end"]].to_numpy().tolist()
    [[80, 99]]
    """
    from scipy.special import fdtri

    check_model("regions", model)
    check_choice("method", method, _METHODS)
    if threshold is not None and not (method == "cluster" and 0 < threshold < np.inf):
        raise InputError(f"threshold is a positive F, for method='cluster'; got {threshold!r}.")
    alpha, resampling = check_share("alpha", alpha), Resampling.of(n_permutations, rng, progress)
    test, variables = variable_test(FitUnderTest.of(model, [term]), term, alpha), model.variables
    starts, shares = np.array([band.start for band in bands(variables)]), test.shares
    statistic: _ClusterMass | _Enhancement = _Enhancement(test, starts)
    if method == "cluster":
        statistic = _ClusterMass(test, starts, threshold or float(fdtri(*test.df, 1 - _FORMING_P)))
    scores, nulls, f = (
        statistic.scores(shares),
        test.run(statistic.maxima, resampling),
        test.f(shares),
    )
    p = np.max([_familywise(scores, maxima) for maxima in nulls.values()], axis=0)
    table, ends = _table(variables, scores > 0 if method == "cluster" else p <= alpha, starts, f, p)
    tested = model.design.term(term)
    return Regions(
        tested.name,
        method,
        alpha,
        table,
        pd.Series(p, variables, name="p_value"),
        pd.Series(f, variables, name="f"),
        statistic.threshold,
        None if tested.covariates or tested.random else model.marginal_means(term, units="data"),
        test.described(nulls),
        resampling.seed,
        ends,
        max(maxima.p_minimum for maxima in nulls.values()),
        model.design.reading,
    )
