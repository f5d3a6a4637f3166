"""Choosing how each term is tested, from the design alone."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, as_names
from ascakit._groups import combine
from ascakit.design import Design
from ascakit.design.levels import read_levels
from ascakit.inference.resampling.draws import RARE, Arrangements
from ascakit.inference.resampling.hypothesis import Hypothesis, Strata
from ascakit.inference.resampling.robust.form import ZeroDiagonalForm, form_of
from ascakit.inference.resampling.robust.resampler import Resampler, resampler_for
from ascakit.inference.resampling.robust.unit_rows import UnitRows
from ascakit.preprocess.alignment import align

METHODS = ("auto", "unconstrained", "constrained", "residual", "marginalized", "rotation", "robust")

# A rotation costs the square of the term's df. With more, shuffles are far too many to tie.
_MOST_ROTATED_DF = 20
# Beyond this, shuffles are slow, and the robust test's large-sample theory is as good as exact.
_MOST_SHUFFLED_UNITS = 300


@dataclass(frozen=True, eq=False)
class Scheme:
    """A method for one hypothesis, with its permutation strata."""

    hypothesis: Hypothesis
    method: str
    strata: Strata
    remark: str = ""
    form: ZeroDiagonalForm | None = None
    clusters: str = ""
    """What the form's clusters are, if they are no random term of the model."""
    without_residuals: "Scheme | None" = None
    """The permutations that replace it for data without residuals. Those are discrete, and a
    rotation would take any coincidence in them for certain."""

    @property
    def arrangements(self) -> Arrangements:
        """The ways in which its units can be shuffled."""
        return Arrangements(self.hypothesis.space.cell, self.strata.codes)

    @cached_property
    def resampler(self) -> Resampler | None:
        """How the robust test draws."""
        return None if self.form is None else resampler_for(self.form)

    @property
    def _action(self) -> str:
        units, strata = self.hypothesis.units.description, " and ".join(self.strata.names)
        adjusted = f", adjusted for {strata}" if strata else ""
        if self.form is not None:
            subjects = ""
            if not isinstance(self.form.rows, UnitRows):
                subjects = self.clusters or self.hypothesis.random_strata.names[0]
            if self.resampler == "sign flips":
                units = f"whole levels of {subjects}" if subjects else units
                return f"flipped the residuals' signs for {units}{adjusted}"
            partly = "partly " * (self.resampler == "partial rotations")
            within = f", studentised by whole levels of {subjects}" if subjects else ""
            return f"{partly}rotated the residuals of the {units}{within}{adjusted}"
        if self.method == "rotation":
            return f"rotated the term's coding of the {units}{adjusted}"
        what = {
            "residual": f"the reduced model's residuals of the {units}",
            "marginalized": f"the term's orthogonalised coding of the {units}",
        }.get(self.method, f"the {units}")
        return f"shuffled {what} {f'within {strata}' if strata else 'freely'}"

    def __str__(self) -> str:
        return self._action + (f" ({self.remark})" if self.remark else "")


def read_blocks(design: Design, blocks: Any) -> Strata:
    """Read ``blocks=``: names of design columns, or a label for each sample."""
    if blocks is None:
        return Strata.none(len(design))
    table = design.table
    labelled = isinstance(blocks, pd.Series | np.ndarray | pd.Categorical | pd.Index)
    if not labelled and (len(names := as_names(blocks)) != len(design) or names[0] in table):
        return Strata(combine((design.factor(name).codes for name in names), len(design)), names)
    if np.ndim(blocks) != 1 or len(blocks) != len(design):
        raise InputError(
            f"blocks= needs names of design columns, or one label for each of the {len(design)} "
            f"samples; got the shape {np.shape(blocks)}."
        )
    labels = pd.Series(blocks).to_frame()
    column = align(table, labels, by_label=isinstance(blocks, pd.Series))[1].iloc[:, 0]
    return Strata(combine([read_levels("blocks", column)[0]], len(design)), ("the given blocks",))


def _unit_blocks(hypothesis: Hypothesis, blocks: Strata) -> Strata:
    """Turn the samples' blocks into permutation strata of the units."""
    name, units = hypothesis.term.name, hypothesis.units
    if not blocks.names:
        return Strata.none(len(units))
    codes, spelled = units.lift(blocks.codes), " and ".join(blocks.names)
    advice = "Leave out blocks=, or use terms= to test only the terms that vary within blocks."
    if codes is None:
        raise InputError(
            f"{name!r} is tested by moving whole {units.description}, which blocks of {spelled} "
            f"would cut apart. {advice}"
        )
    strata = Strata(combine([codes], len(codes)), blocks.names)
    if not hypothesis.varies_within(strata):
        raise InputError(
            f"{name!r} is the same throughout each block of {spelled}, so no shuffle within "
            f"blocks can test it. {advice}"
        )
    return strata


def _approximate(hypothesis: Hypothesis, method: str, blocks: Strata, remark: str = "") -> Scheme:
    strata = hypothesis.random_strata & blocks
    return Scheme(
        hypothesis, method, strata if hypothesis.varies_within(strata) else blocks, remark
    )


def _adjusted_for_blocks(hypothesis: Hypothesis, blocks: Strata) -> Hypothesis | None:
    """Add the blocks' means to the model; None if that leaves the term or the error no df."""
    blocked = hypothesis.with_blocks(blocks)
    return blocked if blocked.df and blocked.space.residual_df else None


def _robust(hypothesis: Hypothesis, blocks: Strata) -> Scheme | None:
    blocked = _adjusted_for_blocks(hypothesis, blocks)
    if blocked is None or (form := form_of(blocked)) is None:
        return None
    remark = ""
    if count := int(form.unreplicated.sum()):
        remark = f"the variance of {count} with no replicate is taken from the noisiest group"
    return Scheme(blocked, "robust", blocks, remark, form)


def _is_exact(scheme: Scheme) -> bool:
    """Tell whether shuffles within the other terms' levels are exact, and can find any effect."""
    hypothesis = scheme.hypothesis
    return (
        len(hypothesis.units) <= _MOST_SHUFFLED_UNITS
        and hypothesis.varies_within(scheme.strata)
        and hypothesis.equal_leverages
        and not hypothesis.has_series
        and scheme.arrangements.chance_together(hypothesis.levels[hypothesis.term.name]) < RARE
    )


def _assuming_equal_variances(hypothesis: Hypothesis, blocks: Strata) -> Scheme:
    remark = "too few replicates to allow for unequal variances"
    blocked = _adjusted_for_blocks(hypothesis, blocks)
    if blocked is None or (blocked.df > _MOST_ROTATED_DF and hypothesis.varies_within(blocks)):
        return _approximate(hypothesis, "marginalized", blocks, remark)
    return Scheme(blocked, "rotation", blocks, remark)


def choose(
    hypothesis: Hypothesis, method: str, sample_blocks: Strata, *, exchangeable: bool = True
) -> Scheme:
    """Settle the method and the strata for a hypothesis. `exchangeable` is as in `plan_tests`."""
    blocks, name = _unit_blocks(hypothesis, sample_blocks), hypothesis.term.name
    if method == "auto" and exchangeable and not hypothesis.is_margin:
        constrained = Scheme(hypothesis, "constrained", hypothesis.exact_strata & blocks)
        if _is_exact(constrained):
            return constrained
    if method in ("auto", "robust"):
        scheme = _robust(hypothesis, blocks) or _assuming_equal_variances(hypothesis, blocks)
        if (
            scheme.resampler == "sign flips"
            or scheme.method == "marginalized"
            or not hypothesis.varies_within(blocks)
        ):
            return scheme
        remark = "the data have no residuals to rotate"
        return replace(
            scheme, without_residuals=_approximate(hypothesis, "marginalized", blocks, remark)
        )
    if method == "rotation" or not hypothesis.varies_within(blocks):
        if (blocked := _adjusted_for_blocks(hypothesis, blocks)) is None:
            raise InputError(
                f"The blocks leave no degrees of freedom to test {name!r} by rotation."
            )
        remark = "" if method == "rotation" else "no shuffle can move a common slope"
        return Scheme(blocked, "rotation", blocks, remark)
    if method == "unconstrained":
        return Scheme(hypothesis, method, blocks)
    if method in ("residual", "marginalized"):
        return _approximate(hypothesis, method, blocks)
    if hypothesis.varies_within(strata := hypothesis.exact_strata & blocks):
        return Scheme(hypothesis, "constrained", strata)
    remark = "no exact test exists, as the other terms fix its levels"
    return _approximate(hypothesis, "residual", blocks, remark)
