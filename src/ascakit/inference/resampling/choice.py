"""Choosing how each term is tested, from the design alone."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import as_names
from ascakit._groups import combine
from ascakit.design import Design
from ascakit.design.levels import read_levels
from ascakit.inference.resampling.draws import Arrangements
from ascakit.inference.resampling.hollow import HollowForm, clustered_form, hollow_form
from ascakit.inference.resampling.hypothesis import Hypothesis, Strata
from ascakit.inference.resampling.robust import scaling_matters
from ascakit.preprocess.alignment import align

METHODS = ("auto", "unconstrained", "constrained", "residual", "marginalized", "rotation", "robust")

# With fewer, the smallest p-value that an exact test can give is too close to the usual levels.
_ENOUGH_ARRANGEMENTS = 200


@dataclass(frozen=True, eq=False)
class Scheme:
    """A method for one hypothesis, with the strata that its shuffles stay within."""

    hypothesis: Hypothesis
    method: str
    strata: Strata
    remark: str = ""
    form: HollowForm | None = None
    clusters: str = ""
    """What the form's clusters are, if they are no random term of the model."""

    @property
    def arrangements(self) -> Arrangements:
        """The ways in which its units can be shuffled."""
        return Arrangements(self.hypothesis.space.cell, self.strata.codes)

    @property
    def _action(self) -> str:
        units, strata = self.hypothesis.units.description, " and ".join(self.strata.names)
        adjusted = f", adjusted for {strata}" if strata else ""
        if self.form is not None:
            if self.form.rows.clustered:
                units = f"whole levels of {self.clusters or self.hypothesis.random_strata.names[0]}"
            return f"flipped the residuals' signs for {units}{adjusted}"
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
        raise ValueError(
            f"blocks= needs names of design columns, or one label for each of the {len(design)} "
            f"samples; got the shape {np.shape(blocks)}."
        )
    given = pd.Series(blocks).to_frame()
    column = align(table, given, by_label=isinstance(blocks, pd.Series))[1].iloc[:, 0]
    return Strata(combine([read_levels("blocks", column)[0]], len(design)), ("the given blocks",))


def _unit_blocks(hypothesis: Hypothesis, blocks: Strata) -> Strata:
    name, units = hypothesis.term.name, hypothesis.units
    if not blocks.names:
        return Strata.none(len(units))
    codes, spelled = units.lift(blocks.codes), " and ".join(blocks.names)
    advice = "Leave out blocks=, or use terms= to test only the terms that vary within blocks."
    if codes is None:
        raise ValueError(
            f"{name!r} is tested by moving whole {units.description}, which blocks of {spelled} "
            f"would cut apart. {advice}"
        )
    strata = Strata(combine([codes], len(codes)), blocks.names)
    if not hypothesis.varies_within(strata):
        raise ValueError(
            f"{name!r} is the same throughout each block of {spelled}, so no shuffle within "
            f"blocks can test it. {advice}"
        )
    return strata


def _approximate(hypothesis: Hypothesis, method: str, blocks: Strata, remark: str = "") -> Scheme:
    strata = hypothesis.random_strata & blocks
    return Scheme(
        hypothesis, method, strata if hypothesis.varies_within(strata) else blocks, remark
    )


def _beside_blocks(hypothesis: Hypothesis, blocks: Strata) -> Hypothesis | None:
    blocked = hypothesis.beside(blocks)
    return blocked if blocked.df and blocked.space.residual_df else None


def _robust(hypothesis: Hypothesis, blocks: Strata) -> Scheme | None:
    blocked = _beside_blocks(hypothesis, blocks)
    if blocked is None or (form := hollow_form(blocked)) is None:
        return None
    lone, remark = int(form.lone.sum()), ""
    if lone:
        remark = f"the noise of {lone} with no replicate is assumed to be like the others'"
    return Scheme(blocked, "robust", blocks, remark, form)


def _auto(hypothesis: Hypothesis, exact: Scheme | None, blocks: Strata) -> Scheme:
    if (
        exact is not None
        and hypothesis.varies_within(exact.strata)
        and not hypothesis.is_margin
        and hypothesis.equal_leverages
        and exact.arrangements.count >= _ENOUGH_ARRANGEMENTS
        # Shuffling within subjects is exact only if all their samples are equally correlated.
        and clustered_form(hypothesis) is None
    ):
        return exact
    if robust := _robust(hypothesis, blocks):
        return robust
    remark = "" if hypothesis.equal_leverages else "too few replicates to allow for unequal noise"
    shuffled = _approximate(hypothesis, "marginalized", blocks, remark)
    # A quasi-F keeps its largest p-value, so a set of units with few arrangements would cap it.
    if hypothesis.quasi and shuffled.arrangements.count < _ENOUGH_ARRANGEMENTS:
        blocked = _beside_blocks(hypothesis, blocks)
        return shuffled if blocked is None else Scheme(blocked, "rotation", blocks, remark)
    return shuffled


def choose(
    hypothesis: Hypothesis,
    method: str,
    sample_blocks: Strata,
    *,
    gaps: bool = False,
    scaled: int = 0,
) -> Scheme:
    """Settle the method and the strata for a hypothesis. The keywords are those of `plan_tests`."""
    blocks, name = _unit_blocks(hypothesis, sample_blocks), hypothesis.term.name
    if method == "robust":
        remark = "too few replicates for the robust test"
        return _robust(hypothesis, blocks) or replace(
            choose(hypothesis, "auto", sample_blocks, gaps=gaps, scaled=scaled), remark=remark
        )
    if method == "rotation" or not hypothesis.varies_within(blocks):
        if method == "auto" and (robust := _robust(hypothesis, blocks)):
            return robust
        if (blocked := _beside_blocks(hypothesis, blocks)) is None:
            raise ValueError(
                f"The blocks leave no degrees of freedom to test {name!r} by rotation."
            )
        remark = "" if method == "rotation" else "no shuffle can move a common slope"
        return Scheme(blocked, "rotation", blocks, remark)
    if method == "unconstrained":
        return Scheme(hypothesis, method, blocks)
    if method in ("residual", "marginalized"):
        return _approximate(hypothesis, method, blocks)
    exact = Scheme(hypothesis, "constrained", hypothesis.exact_strata & blocks)
    if method == "auto":
        spoiled = gaps or scaling_matters(len(hypothesis.units), scaled)
        return _auto(hypothesis, None if spoiled else exact, blocks)
    if hypothesis.varies_within(exact.strata):
        return exact
    remark = "no exact test exists, as the other terms fix its levels"
    return _approximate(hypothesis, "residual", blocks, remark)
