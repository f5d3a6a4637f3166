"""Permutation tests of a model's terms."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, counted
from ascakit._progress import ProgressOption
from ascakit._result import Result, Section
from ascakit._types import Floats, Seed
from ascakit.design import Design
from ascakit.design.design import SS_TYPES
from ascakit.design.terms import TOTAL
from ascakit.factorize.censored.model import CensoredModel
from ascakit.factorize.components import Components, Origin
from ascakit.factorize.effect_model import EffectModel, check_model
from ascakit.factorize.glm.model import GLMModel
from ascakit.factorize.table import Squares, table_columns
from ascakit.inference.glm.score_test import margin_notes, plan_scores, score_outcomes
from ascakit.inference.resampling.choice import read_blocks
from ascakit.inference.resampling.engine import Resampling
from ascakit.inference.resampling.hypothesis import Strata
from ascakit.inference.resampling.terms import FitUnderTest, Outcome
from ascakit.inference.summaries import outcome_notes, significant_terms


@dataclass(frozen=True, eq=False, repr=False)
class PermutationTest(Result):
    """The tests of a model's terms. :func:`ascakit.permutation_test` makes one.

    Attributes
    ----------
    design : Design
        The design that was tested.
    seed : int
        Passing it as ``rng`` repeats the test.
    blocks : Strata
        The permutation strata that ``blocks=`` gave.
    """

    design: Design
    seed: int
    _squares: Squares
    _outcomes: dict[str, Outcome]
    _data: str
    _notes: list[str]
    blocks: Strata

    @cached_property
    def table(self) -> pd.DataFrame:
        """The model's table with ``p_value``, ``method`` and ``n_permutations``."""
        # One construction: adding columns to a frame would take a sixth of a small test's time.
        names = [*self._squares.ss, TOTAL]
        return pd.DataFrame(
            table_columns(self.design, self._squares) | self._test_columns(names), names
        )

    @property
    def _sums_of_squares(self) -> pd.DataFrame:
        return pd.DataFrame(table_columns(self.design, self._squares), [*self._squares.ss, TOTAL])

    def _test_columns(self, names: Iterable[str]) -> dict[str, Any]:
        tests = [self._outcomes.get(name) for name in names]
        return {
            "p_value": [test.p_value if test else np.nan for test in tests],
            "method": [test.method if test else "" for test in tests],
            "n_permutations": pd.array([len(t.null) if t else None for t in tests], dtype="Int64"),
        }

    @property
    def p_values(self) -> dict[str, float]:
        """The p-value of each tested term."""
        return {name: test.p_value for name, test in self._outcomes.items()}

    @property
    def null_distribution(self) -> dict[str, Floats]:
        """For each tested term, its statistic in every draw."""
        return {name: test.null for name, test in self._outcomes.items()}

    @property
    def details(self) -> pd.DataFrame:
        """For each tested term: its ``statistic``, the ``observed`` value and the ``scheme``.

        The statistic is not always the table's ``f``: the robust test has its own, and units of
        unequal size are tested by the F of their means.
        ``exact`` says whether every arrangement was drawn. ``p_minimum`` is the smallest p-value
        that the draws allow, and ``at_minimum`` marks it. ``corrections`` names those applied.
        """
        columns = ["statistic", "observed", "exact", "scheme", "p_minimum", "at_minimum"]
        rows = [
            [*(getattr(test, column) for column in columns), ", ".join(test.corrections)]
            for test in self._outcomes.values()
        ]
        return pd.DataFrame(rows, index=list(self._outcomes), columns=[*columns, "corrections"])

    def _findings(self) -> Iterator[Section]:
        """Yield the p-values, and what bears on them."""
        yield self.table.drop(columns=["ms", "n_permutations"], errors="ignore")
        yield significant_terms(self.p_values)
        yield from outcome_notes(self._outcomes)

    def _sections(self) -> Iterator[Section]:
        design, outcomes = self.design, self._outcomes
        yield f"Permutation tests: {design.formula}"
        yield f"{len(design):,} samples x {self._data}; {SS_TYPES[design.ss_type]} sums of squares."
        yield design.reading
        yield from self._notes
        yield from design.notes
        yield from self._findings()
        if any(test.method == "robust" for test in outcomes.values()):
            yield "The robust method allows groups to differ in spread. Its p is not based on f."
        if untested := [name for name in design.terms if name not in outcomes]:
            yield f"Not tested: {', '.join(untested)}. To learn why, name one in terms=."
        yield f"Repeat with rng={self.seed}."


@dataclass(frozen=True, eq=False, repr=False)
class GLMTest(PermutationTest):
    """A :class:`PermutationTest` of a GLM, whose table holds deviances."""

    _deviances: pd.DataFrame

    @classmethod
    def of(cls, model: GLMModel, terms: Any, blocks: Any, resampling: Resampling) -> "GLMTest":
        """Run the score test of some terms, or of all that have one."""
        planned, reasons = plan_scores(model.design, terms, blocks)
        outcomes = score_outcomes(model, planned, resampling)
        data = f"{counted(len(model.variables), 'variable')}, {model._preparation}"
        notes = [*model.responses.notes, *margin_notes(planned), *reasons.values()]
        design, squares = model.design, model._weighted.squares
        strata = read_blocks(design, blocks)
        return cls(design, resampling.seed, squares, outcomes, data, notes, strata, model.table)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The model's table with ``p_value``, ``method`` and ``n_permutations``."""
        return self._deviances.assign(**self._test_columns(self._deviances.index))

    def _sections(self) -> Iterator[Section]:
        design = self.design
        yield f"Permutation score tests: {design.formula}"
        yield f"{len(design):,} samples x {self._data}; {SS_TYPES[design.ss_type]} deviances."
        yield design.reading
        yield from design.notes
        yield from self._findings()
        yield from self._notes
        yield f"Repeat with rng={self.seed}."


def permutation_test(
    model: EffectModel,
    *,
    method: str = "auto",
    n_permutations: int = 9999,
    terms: str | Sequence[str] | None = None,
    statistic: str = "f",
    blocks: Any = None,
    rng: Seed = None,
    progress: ProgressOption = "auto",
    batch: int | None = None,
) -> PermutationTest:
    """Test each term of a model by resampling.

    A term is tested on its exchangeable units: the samples, or the levels of the random term that
    is its error, such as whole subjects.

    Parameters
    ----------
    model : EffectModel
        The terms of a mixed model are tested on the least-squares fit of all its variables.
        A :func:`glm_asca` model has its own score test, and no p-values for interactions.
    method : str
        ``"auto"`` chooses for each term, from the design alone, and the table says what it chose.

        - ``"unconstrained"`` shuffles the units freely.
        - ``"constrained"`` shuffles them within the levels of the other terms, which is exact.
          An interaction has no such test, and gets ``"residual"``.
        - ``"residual"`` shuffles the residuals of the model without the term.
        - ``"marginalized"`` shuffles the term's coding, kept orthogonal to the other terms.
        - ``"rotation"`` replaces that coding by a uniformly random one. It assumes normal errors.
        - ``"robust"`` allows unequal variances, and any correlation within subjects. It needs
          only 3 error df, has its own statistic, and is this library's own construction.
    n_permutations : int
        The number of random draws. If no more arrangements exist, all are used instead.
    terms : str or sequence of str, optional
        The terms to test. The default is every term that has an error.
    statistic : {"f", "ss"}
        What is compared between the data and the draws.
    blocks : str, sequence of str or array, optional
        Permutation strata: design columns, or a label for each sample. No unit is moved out of
        its block.
    rng : int or Generator, optional
        The source of randomness. A term's p-value does not depend on `terms` or `batch`.
    progress : {"auto", True, False}
        ``"auto"`` shows a bar after two seconds, in a terminal or a notebook.
    batch : int, optional
        The draws that are computed at once. The default suits the processor's cache.

    Returns
    -------
    PermutationTest

    See Also
    --------
    pairwise : which levels of a term differ.
    vasca : which variables carry an effect.
    permanova : the same tests on distances.
    gllr_test : likelihood-ratio tests for a LiMM-PCA.

    Notes
    -----
    With K random draws, ``p = (1 + #{draws >= observed}) / (1 + K)``; ties count.

    Missing values are imputed again for each term, from the model without it. No test is then
    exact.

    Variables that were scaled by their range, their residuals or a reference group are autoscaled
    for the test, and the result says so.

    References
    ----------
    Anderson & ter Braak (2003), J. Stat. Comput. Simul. 73:85. Freedman & Lane (1983),
    J. Bus. Econ. Stat. 1:292. Langsrud (2005), Stat. Comput. 15:53.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> ak.permutation_test(model, n_permutations=999, rng=0).p_values["diet"]
    0.001
    """
    check_model("permutation_test", model)
    if isinstance(model, GLMModel):
        if method not in ("auto", "constrained") or statistic != "f":
            raise InputError(
                "A glm_asca model has one test, of scores that are shuffled within the levels of "
                "the other terms. Leave out method= and statistic=."
            )
        return GLMTest.of(model, terms, blocks, Resampling.of(n_permutations, rng, progress, batch))
    fit = FitUnderTest.of(model, model.design.terms)
    resampling = Resampling.of(n_permutations, rng, progress, batch)
    schemes = fit.plan(method, terms, blocks)
    if isinstance(model, CensoredModel):  # each term has a fill of its own
        outcomes: dict[str, Outcome] = {}
        fit = replace(fit, data=model.decomposition)  # frees the first fill
        for name, own in groupby(schemes, lambda scheme: scheme.hypothesis.term.name):
            outcomes |= FitUnderTest.of(model, [name]).run([*own], resampling, statistic)
    else:
        outcomes = fit.run(schemes, resampling, statistic)
    data = f"{counted(len(model.variables), 'variable')}, {model._preparation}"
    squares, notes = model.least_squares.squares, [*model.responses.notes, *fit.notes]
    strata = read_blocks(fit.design, blocks)
    return PermutationTest(fit.design, resampling.seed, squares, outcomes, data, notes, strata)


def _hypotheses(design: Design) -> tuple[object, ...]:
    """Say what is tested. Of the codings, only the weighted one changes that."""
    errors = {name: str(error) for name, error in design.error_terms.items()}
    return design.ss_type, list(errors.items()), list(design.factors["coding"] == "weighted")


def _matches(test: PermutationTest, origin: Origin) -> bool:
    ours, theirs, ss = origin.design, test.design, test._sums_of_squares["ss"]
    return (
        _hypotheses(ours) == _hypotheses(theirs)
        and ours.labels().equals(theirs.labels())
        and np.allclose(ss.loc[list(origin.ss)], list(origin.ss.values()), 1e-9, 0)
    )


def check_test_of(result: EffectModel | Components, test: object) -> None:
    """Refuse anything but a test of this model, or of the model behind these components."""
    if not isinstance(test, PermutationTest):
        raise TypeError(f"test must come from permutation_test(model), not {type(test).__name__}.")
    if isinstance(result, EffectModel):
        linear = result._weighted if isinstance(result, GLMModel) else result.least_squares
        same = _matches(test, Origin(linear.design, linear.ss))
    elif result.origin is not None:
        same = _matches(test, result.origin)
    else:
        same = len(test.design) == len(result.scores)
    if not same:
        raise InputError(
            "The test is of another model: its data, preprocessing or design differ. Pass "
            "permutation_test(model) of the same model, or leave test out."
        )
