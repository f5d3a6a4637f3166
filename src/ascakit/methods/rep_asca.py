"""REP-ASCA: ASCA without the directions in which repeated measurements disagree."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from ascakit._checks import InputError, check_count, counted
from ascakit._groups import group_means
from ascakit._linalg import squared_norm
from ascakit._result import Section
from ascakit._tolerances import ZERO_SS
from ascakit._types import Floats, Ints
from ascakit.factorize import ASCAModel, asca
from ascakit.factorize.components import Components, component_fields
from ascakit.factorize.sca import SCA
from ascakit.factorize.svd import principal_axes
from ascakit.preprocess.intake import Responses, read_new_samples
from ascakit.preprocess.pipeline import Pipeline
from ascakit.preprocess.step import Step

_SHOWN_COMPONENTS = 10


@dataclass(frozen=True)
class _Orthogonalise(Step):
    """Takes some orthonormal directions out of every sample."""

    directions: Floats = field(repr=False, compare=False)
    takes_gaps = False

    def _words(self) -> str:
        return f"less {counted(self.directions.shape[1], 'component')} of repeatability error"

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        return block.values - (block.values @ self.directions) @ self.directions.T


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RepASCA(Components):
    """The components of the repeatability error, and ASCA without them.

    It has the attributes of :class:`~ascakit.factorize.Components`, which describe the repeats'
    deviations from their samples' means, and these.

    Attributes
    ----------
    model : ASCAModel
        The corrected fit, for tests and all other follow-up.
    reduce : int
        How many components were taken out.
    percent : DataFrame
        Each term's percent of the corrected data, for 0, 1, ... components taken out.
    """

    model: ASCAModel
    reduce: int
    percent: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """The ANOVA table of the corrected fit."""
        return self.model.table

    def sca(self, term: str, n_components: int | None = None) -> SCA:
        """Return the components of an effect in the corrected fit."""
        return self.model.sca(term, n_components)

    def _sections(self) -> Iterator[Section]:
        yield f"REP-ASCA: {self.model.design.formula}"
        yield from self.model.description
        yield self.table
        yield "Percent of each term, by the number of components taken out:"
        yield self.percent


def _sample_codes(sample: Any, repeats: Responses) -> tuple[Ints, pd.Index]:
    if isinstance(sample, pd.Series) and not sample.index.equals(repeats.samples):
        if not (sample.index.is_unique and repeats.samples.isin(sample.index).all()):
            raise InputError(
                "The index of sample= does not match the rows of repeats=. To match by position, "
                "pass sample.to_numpy()."
            )
        sample = sample.loc[repeats.samples]
    ids = repeats.samples if sample is None else sample
    if not pd.api.types.is_list_like(ids) or len(ids) != len(repeats.samples):
        raise InputError(f"sample= needs an id for each of the {len(repeats.samples)} repeats.")
    codes, names = pd.Index(ids).to_flat_index().factorize()
    if (codes < 0).any():
        raise InputError("sample= has missing ids. Drop those rows of repeats=.")
    if len(names) == len(codes):
        raise InputError(
            "No sample occurs twice in repeats=. Say which sample each row measures with sample=."
        )
    return codes, names


def rep_asca(
    responses: Any,
    formula: str,
    design: Any = None,
    *,
    repeats: Any,
    reduce: int,
    sample: Any = None,
    **options: Any,
) -> RepASCA:
    """Fit ASCA after taking out the leading components of the repeatability error.

    Parameters
    ----------
    responses, formula, design
        As for :func:`ascakit.asca`.
    repeats : DataFrame or array
        Repeated measurements of some samples, on the same variables. They must be measurements
        of their own: directions learned from rows of `responses` shrink its residuals, and so
        spoil the tests.
    reduce : int
        How many components to take out. Choose it from ``.percent``; 0 gives plain ASCA. Any true
        effect along these components is lost too.
    sample : sequence or Series, optional
        The sample that each row of `repeats` measures. The default is its row labels.
    **options
        The keywords of :func:`ascakit.asca`. Both tables pass through ``preprocess``. The
        components are taken out after that, and before ``scale``.

    Returns
    -------
    RepASCA

    See Also
    --------
    apca : Takes the leading components out of the model's own error.
    ascakit.viz.reduction : Draws ``.percent``.

    References
    ----------
    Ryckewaert, Gorretta, Henriot, Marini & Roger (2020), Anal. Chim. Acta 1101:23.

    Examples
    --------
    >>> import numpy as np
    >>> import ascakit as ak
    >>> rng = np.random.default_rng(0)
    >>> y, again = (rng.normal(size=(12, 30)) + 5 * rng.normal(size=(12, 1)) for _ in range(2))
    >>> design, ids = {"group": list("ab") * 6}, list("wxyz") * 3
    >>> fit = ak.rep_asca(y, "group", design, repeats=again, sample=ids, reduce=1)
    >>> ax = ak.viz.scores(fit.sca("group"))
    """
    reduce, plain = check_count("reduce", reduce, 0), asca(responses, formula, design, **options)
    again, steps = read_new_samples(repeats, plain.responses.variables), plain.pipeline.steps
    for table in (plain.responses, again):
        table.refuse_missing("REP-ASCA needs complete data. Drop those variables from both tables.")
    codes, names = _sample_codes(sample, again)
    for step, learned in plain.preprocessing.steps:
        again = step.run(again, learned, None)
    errors = again.values - group_means(again.values, codes)[codes]
    # One variable's worth of directions must stay, or nothing would be left to analyse.
    most = min(max(reduce, _SHOWN_COMPONENTS), len(plain.variables) - 1, len(codes) - len(names))
    ss, axes = principal_axes(errors, max(most, 1), ZERO_SS * squared_norm(again.values))
    if (most := min(most, len(ss))) < max(reduce, 1):
        raise InputError(
            f"reduce={reduce} cannot be met: the repeats have {counted(most, 'component')} to "
            "take out. Lower it, or measure more repeats."
        )
    model, percent = plain, [plain.table["percent"]]
    for count in range(1, most + 1):
        pipeline = Pipeline([*steps, _Orthogonalise(axes[:, :count])], plain.pipeline.scale)
        fit = ASCAModel.fit(plain.responses, plain.design, pipeline)
        model = fit if count == reduce else model
        percent.append(fit.table["percent"])
    return RepASCA(
        method="PCA",
        term="the repeatability error",
        **component_fields(again, errors @ axes, axes, ss / squared_norm(errors)),
        explained_of="the repeatability error",
        labels=pd.DataFrame({"sample": pd.Categorical.from_codes(codes, names)}, again.samples),
        model=model,
        reduce=reduce,
        percent=pd.DataFrame(percent, pd.RangeIndex(most + 1, name="reduce")).drop(columns="Total"),
    )
