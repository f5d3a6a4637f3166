"""The design of an experiment: everything that is known before any response is measured."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property, reduce
from operator import add
from typing import Any, Literal, NoReturn, Self, TypeAlias

import numpy as np
import pandas as pd

from ascakit._checks import (
    InputError,
    as_names,
    check_choice,
    counted,
    listing,
    shortened,
    suggestion,
)
from ascakit._groups import first_rows
from ascakit._result import Result, Section
from ascakit._structured import Matrix, dense
from ascakit._types import Bools, Ints
from ascakit.design import ems, summary
from ascakit.design.coding import Coder
from ascakit.design.contrasts import Contrast, centred_contrasts, read_contrasts
from ascakit.design.effects import EffectMap, sequential_effect
from ascakit.design.empty_cells import EmptyCells
from ascakit.design.estimability import Estimands, largest_set
from ascakit.design.estimation import Estimation
from ascakit.design.expressions import factor_argument
from ascakit.design.formula import parse, spelling
from ascakit.design.levels import read_levels
from ascakit.design.refusals import check_full_cells, check_size, check_terms_distinct
from ascakit.design.space import Space
from ascakit.design.subspaces import are_orthogonal
from ascakit.design.tables import as_design_table
from ascakit.design.terms import (
    RESIDUALS,
    Term,
    check_variation,
    derive_terms,
    level_codes,
    sequential_order,
)
from ascakit.design.units import Units
from ascakit.design.variables import (
    Variable,
    column_labels,
    named_columns,
    read_column,
    read_variables,
)

SSType: TypeAlias = Literal[1, 2, 3, "simultaneous"]
Names: TypeAlias = str | Sequence[str]
Coding: TypeAlias = str | Mapping[str, str]

SS_TYPES = {1: "Type I", 2: "Type II", 3: "Type III", "simultaneous": "simultaneous"}


def _adjusted_for(terms: Mapping[str, Term], ss_type: SSType) -> dict[str, list[str]]:
    """Adjust for earlier terms (Type I), those that do not contain the term (II), or all."""
    names = list(terms)
    if ss_type == 1:
        return {name: names[:place] for place, name in enumerate(names)}
    return {
        name: [o for o in names if o != name and not (ss_type == 2 and name in terms[o].contains)]
        for name in names
    }


class Design(Result):
    """The terms, codings and error terms of a formula on a table of samples.

    Parameters
    ----------
    formula : str
        The terms, such as ``"A * B"``, ``"A/S"`` or ``"group * time + (1|subject)"``.
    table : DataFrame or mapping of columns
        One row for each sample.
    random, fixed : str or sequence of str
        Factors that are random, or fixed. A nested factor is random unless it is named in `fixed`.
    covariates : str or sequence of str
        Numeric columns to fit as slopes. They are centred.
    ss_type : {1, 2, 3, "simultaneous"}
        Which terms each sum of squares is adjusted for.
    coding : {"sum", "weighted", "reference"} or mapping
        The coding of all factors, or of each.
    reference : mapping or level, optional
        The reference level of reference-coded factors. The default is the first level.

    Attributes
    ----------
    formula : str
    ss_type : int or str
    table : DataFrame
        The table, with the columns that the formula does not use.
    terms : dict of Term
        By name, in the order of the ANOVA table.
    variables : dict of Variable
        The formula's factors and covariates, by name.
    space : Space
        The model as a vector space.

    See Also
    --------
    ascakit.asca : Fits responses to a design.
    ascakit.datasets.simulate : Draws responses for a design.

    Examples
    --------
    >>> import ascakit as ak
    >>> oats = ak.datasets.load_oats()
    >>> design = ak.Design("variety * nitrogen + (1|block/variety)", oats.design)
    >>> str(design.error_terms["variety"])
    'block:variety'
    >>> design.balanced
    True
    """

    formula: str
    ss_type: SSType
    table: pd.DataFrame
    terms: dict[str, Term]
    variables: dict[str, Variable]
    space: Space
    _contrasts: dict[str, Contrast]
    _coder: Coder
    _source: pd.DataFrame  # the table from which splines took their knots

    def __init__(
        self,
        formula: str,
        table: Any,
        *,
        random: Names = (),
        fixed: Names = (),
        covariates: Names = (),
        ss_type: SSType = 3,
        coding: Coding = "sum",
        reference: Any = None,
    ) -> None:
        check_choice("ss_type", ss_type, SS_TYPES)
        parse(formula)
        table = as_design_table(table).copy()
        options = {"random": random, "fixed": fixed, "covariates": covariates}
        named = {option: named_columns(as_names(names), table) for option, names in options.items()}

        def fits(other: str, more_fixed: list[str]) -> bool:
            trial = object.__new__(Design)
            roles = named | {"fixed": (*named["fixed"], *more_fixed)}
            try:
                trial._build(table, trial._read(other, table, roles, ss_type, (coding, reference)))
            except ValueError:
                return False
            return True

        variables = self._read(formula, table, named, ss_type, (coding, reference))
        self._build(table, variables, lambda cells: cells.advice(formula, fits))

    def _read(
        self,
        formula: str,
        table: pd.DataFrame,
        named: dict[str, tuple[str, ...]],
        ss_type: SSType,
        coding: tuple[Coding, Any],
    ) -> dict[str, Variable]:
        parsed = parse(formula)
        variables = read_variables(parsed, table, named)
        terms = derive_terms(parsed, variables, named["random"], named["fixed"])
        ordered = sequential_order(terms, parsed) if ss_type == 1 else terms
        vars(self).update(
            formula=formula.strip(),
            ss_type=ss_type,
            _source=table,
            terms={term.name: term for term in ordered},
            _contrasts=read_contrasts(*coding, variables),
        )
        return variables

    def _build(
        self,
        table: pd.DataFrame,
        variables: dict[str, Variable],
        advice: Callable[[EmptyCells], str] = lambda _: "Use ss_type=2.",
    ) -> None:
        terms = self.terms
        contrasts = centred_contrasts(self._contrasts)
        coder = Coder(terms, variables, contrasts, level_codes(tuple(variables), variables))
        check_size(coder)
        after_all_others = self.ss_type not in (1, 2)
        if after_all_others:
            check_full_cells(coder, self.ss_type, advice)
        codings = {name: coder.spanning(name) for name in terms}
        space = Space(coder.cell, codings, _adjusted_for(terms, self.ss_type))
        check_terms_distinct(space, terms, fully=after_all_others)
        vars(self).update(table=table, variables=variables, space=space, _coder=coder)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("A Design cannot be changed. Build a new one.")

    def __len__(self) -> int:
        return self.space.n_rows

    def take(self, rows: Ints, relabel: Mapping[str, Ints] | None = None) -> Self:
        """Return the design of some rows, read as this one was.

        Parameters
        ----------
        rows : array of int
            Positions, which may repeat.
        relabel : mapping, optional
            New level numbers for factors, one for each of `rows`. It gives a subject that is
            drawn twice two identities.
        """
        rows = np.asarray(rows)
        if not relabel and np.array_equal(self.space.cell[rows], self.space.cell):
            return self._with_table(self.table.take(rows))  # as in a bootstrap within cells
        variables = {name: variable.take(rows) for name, variable in self.variables.items()}
        for name, codes in (relabel or {}).items():
            (factor,) = self._formula_factors([name])
            variables[factor.name] = variables[factor.name].relabel(codes)
        check_variation(variables)
        subset = object.__new__(type(self))
        shared = ("formula", "ss_type", "terms", "_contrasts", "_source")
        vars(subset).update({name: getattr(self, name) for name in shared})
        subset._build(self.table.iloc[rows], variables)
        return subset

    def _observed_in(self, rows: Ints) -> Self:
        """Do as `take` does, but hold the covariates at the means of all samples."""
        pinned = copy(self)
        vars(pinned).update(variables={name: v.pinned() for name, v in self.variables.items()})
        return pinned.take(rows)

    def with_samples(self, samples: pd.Index) -> Self:
        """Return the same design with other row labels."""
        return self._with_table(self.table.set_axis(samples))

    def _with_table(self, table: pd.DataFrame) -> Self:
        twin = copy(self)
        vars(twin).update(table=table)
        return twin

    def resolve(self, terms: str) -> tuple[str, ...]:
        """Find the terms that a text names: ``"B:A"`` is ``A:B``, and ``"A + A:B"`` is two."""
        known = self.terms
        if not isinstance(terms, str):
            raise TypeError(
                f"Name a term as text, such as {listing([*known][:1])}; got {listing([terms])}."
            )
        if terms in known or terms == RESIDUALS:
            return (terms,)
        by_variables = {term.variables: name for name, term in known.items()}
        by_variables[frozenset([RESIDUALS])] = RESIDUALS
        # Names are taken as the table shows them first, since they may hold signs unquoted.
        split = [text.split(":") for text in terms.split(" + ")]
        wanted = [frozenset(self._variable_name(name.strip()) for name in text) for text in split]
        if not all(names in by_variables for names in wanted):
            wanted = [frozenset(map(self._variable_name, codes)) for codes in parse(terms).terms]
        for names in wanted:
            if names not in by_variables:
                unknown = ":".join(sorted(names)) if len(wanted) > 1 else terms
                raise InputError(f"The model has no term {unknown!r}. {suggestion(unknown, known)}")
        return tuple(dict.fromkeys(by_variables[names] for names in wanted))

    def _variable_name(self, code: str) -> str:
        variables, name = self.variables, spelling(code)
        column = spelling(factor_argument(code) or code)
        matches = (v.name for v in variables.values() if v.column == column)
        return name if name in variables else next(matches, name)

    def term(self, name: str) -> Term:
        """Return the one term that a text names."""
        names, terms = self.resolve(name), self.terms
        if len(names) != 1 or names[0] == RESIDUALS:
            raise InputError(f"One term is needed here, not {name!r}. {suggestion('', terms)}")
        return terms[names[0]]

    def factor(self, name: str) -> Variable:
        """Return a factor of the formula, or any other column of the table read as a factor."""
        variable = self.variables.get(self._variable_name(str(name)))
        if variable is not None and variable.is_factor:
            return variable
        table = self.table
        labels = column_labels(table)
        if str(name) not in labels:
            raise InputError(f"The design has no column {name!r}. {suggestion(name, labels)}")
        column = read_column(table, labels[str(name)])
        return Variable(str(name), str(name), "asked for", *read_levels(str(name), column))

    def _formula_factors(self, names: Sequence[str]) -> list[Variable]:
        factors = {name: v for name, v in self.variables.items() if v.is_factor}
        wanted = [self._variable_name(name) for name in as_names(names)]
        for name in wanted:
            if name not in factors:
                raise InputError(
                    f"{name!r} is no factor of the formula. {suggestion(name, factors)}"
                )
        return [factors[name] for name in wanted]

    @property
    def fixed_factors(self) -> tuple[str, ...]:
        """The factors of the fixed terms, each once."""
        fixed = (term for term in self.terms.values() if not term.random)
        return tuple(dict.fromkeys(name for term in fixed for name in term.factors))

    def levels(self, names: Sequence[str]) -> Ints:
        """Give each sample the number of its combination of some variables' levels."""
        return level_codes(as_names(names), self.variables)

    def labels(self, names: Sequence[str] | None = None) -> pd.DataFrame:
        """Tabulate some variables, or all: factors as categoricals, covariates as numbers."""
        variables = self.variables
        chosen = variables if names is None else as_names(names)
        columns = {
            name: summary.sample_labels(v) if v.values is None else v.values[:, 0]
            for name, v in ((name, variables[name]) for name in chosen)
        }
        return pd.DataFrame(columns, index=self.table.index)

    def unit_labels(self, terms: Sequence[str]) -> pd.Series:
        """Name each sample's level of some random terms, by as few factors as tell them apart."""
        names = as_names(terms)
        factors = dict.fromkeys(factor for name in names for factor in self.term(name).factors)
        labels = summary.unit_labels([self.variables[factor] for factor in factors])
        return pd.Series(labels, self.table.index, name=" + ".join(names))

    @cached_property
    def df(self) -> dict[str, int]:
        """The degrees of freedom of each term and of the residuals."""
        terms = {name: basis.shape[1] for name, basis in self.space.hypotheses.items()}
        return terms | {RESIDUALS: self.space.residual_df}

    @cached_property
    def random_loadings(self) -> dict[str, Matrix]:
        """For each random term, its random-effects design matrix Z, cells x levels.

        With many levels it is sparse, and its ``toarray`` expands it.
        """
        return {name: self._coder.indicators(t) for name, t in self.terms.items() if t.random}

    @cached_property
    def _ems(self) -> dict[str, ems.Coefficients]:
        return ems.expected_mean_squares(self.space, self.random_loadings)

    @cached_property
    def error_terms(self) -> dict[str, ems.ErrorTerm]:
        """The denominator of each term's F."""
        terms = self.terms
        return {name: ems.error_term(name, terms, self._ems) for name in terms}

    @property
    def ems(self) -> pd.DataFrame:
        """The expected mean squares: the coefficient of each random term's variance.

        A fixed term's mean square also holds that term's own effect.
        """
        return pd.DataFrame.from_dict(self._ems, orient="index")

    @property
    def factors(self) -> pd.DataFrame:
        """How each column was read."""
        return summary.variable_table(tuple(self.terms.values()), self.variables, self._contrasts)

    @property
    def reading(self) -> str:
        """How each column was read, in a sentence."""
        return summary.reading(self.factors)

    @property
    def notes(self) -> list[str]:
        """Readings of the design that may not be the intended ones, and cautions."""
        notes = list(summary.crossing_notes(tuple(self.terms.values()), self.variables))
        notes += summary.case_notes(self.variables)
        notes += summary.averaging_notes(tuple(self.terms.values()), self.variables)
        by_reference = any(contrast.kind == "reference" for contrast in self._contrasts.values())
        if self.ss_type == "simultaneous" and (by_reference or not self.balanced):
            notes.append(summary.OVERLAP_NOTE)
        if self.ss_type == 1 and by_reference:
            notes.append(summary.SEQUENTIAL_NOTE)
        return [*map(shortened, notes)]

    @property
    def not_estimable(self) -> str:
        """Why some marginal means are not estimable; empty if all are."""
        return shortened(self._estimation.cause)

    @property
    def cell_counts(self) -> pd.Series:
        """The number of samples in each combination of the crossed, fixed factors."""
        factors = summary.crossed_factors(tuple(self.terms.values()), self.variables)
        return summary.cell_counts(factors) if factors else pd.Series([len(self)], name="samples")

    @cached_property
    def balanced(self) -> bool:
        """Whether each term's levels are equally replicated and all terms are orthogonal."""
        sizes = (np.bincount(self.levels(term.factors)) for term in self.terms.values())
        equal_sizes = all(np.ptp(size) == 0 for size in sizes)
        return equal_sizes and are_orthogonal([*self.space.spans.values()])

    @cached_property
    def _estimation(self) -> Estimation:
        return Estimation(self.space, self._coder, self._contrasts)

    def effect_map(self, terms: Sequence[str]) -> EffectMap:
        """Return the map from a fit's coordinates to the summed effect of some terms."""
        return reduce(add, (self._single_effect(name) for name in as_names(terms)))

    def _single_effect(self, name: str) -> EffectMap:
        if self.ss_type == 1:
            return sequential_effect(self.space, name)
        return self._estimation.effect(name, self.space.adjusted_for[name], as_coded=True)

    def comparable(self, terms: Sequence[str]) -> Bools:
        """Mark the samples whose levels can be compared within the effect of some terms.

        With empty cells or partial confounding, the levels fall into sets whose differences are
        estimable. The largest set is marked. Type III refuses such designs.
        """
        chosen = [self.terms[name] for name in terms if self.space.adjusted_for[name]]
        chosen = [term for term in chosen if not term.covariates]
        if self.ss_type not in (1, 2) or not (chosen and self.not_estimable):
            return np.ones(len(self), dtype=bool)
        factors = [factor for name in terms for factor in self.terms[name].factors]
        level, estimation = self.levels(factors), self._estimation
        rows = first_rows(level)
        of_terms = (estimation.null_part(self._single_effect(term.name)) for term in chosen)
        null_parts = [
            estimation.means(factors, rows).null_part,
            *(p[self.space.cell[rows]] for p in of_terms),
        ]
        return largest_set(np.hstack(null_parts))[level]

    def full_model_effect(self, name: str, *, as_coded: bool = False) -> EffectMap:
        """Return a term's effect adjusted for all others, in its chosen coding or else centred."""
        return self._estimation.effect(name, as_coded=as_coded)

    def matrix(self, term: str | None = None) -> pd.DataFrame:
        """Return the coding matrix of some terms, or of the intercept and all terms.

        A nested or random term has one indicator for each level; its coefficients are
        constrained instead of its columns.
        """
        names = self.terms if term is None else [self.term(t).name for t in self.resolve(term)]
        coder = self._estimation.chosen_coder
        codings = [(coder.labelled(name), coder.labels(name)) for name in names]
        if term is None:
            codings.insert(0, (np.ones((len(self.space.basis), 1)), ["Intercept"]))
        return pd.DataFrame(
            np.hstack([dense(columns) for columns, _ in codings])[self.space.cell],
            index=self.table.index,
            columns=[label for _, labels in codings for label in labels],
        )

    def coefficient_map(self) -> tuple[Estimands, list[str]]:
        """Return the map from a fit's coordinates to the coefficients of `matrix`, and names."""
        return self._estimation.coefficients()

    def mean_map(self, factors: Sequence[str]) -> tuple[Estimands, pd.Index]:
        """Return the map from a fit's coordinates to marginal means, and the levels' labels."""
        return self._estimation.by_level([f.name for f in self._formula_factors(factors)])

    def units(self, error_term: str) -> Units:
        """Return the levels of a random term, or the samples for ``"Residuals"``, as a design."""
        name = error_term if error_term == RESIDUALS else self.term(error_term).name
        return self._estimation.units(name)

    def _sections(self) -> Iterator[Section]:
        counts, terms = self.cell_counts, self.terms
        yield f"Design: {self.formula}"
        yield f"{counted(len(self), 'sample')}, {summary.balance_note(counts, self.balanced)}."
        yield summary.printed_variables(self.factors)
        yield from self.notes
        if any(term.factors for term in terms.values()):
            yield "Samples in each cell:"
            yield counts.unstack() if counts.index.nlevels > 1 else counts.to_frame().T
        yield f"Expected mean squares ({SS_TYPES[self.ss_type]}), as multiples of each variance:"
        fixed = ems.fixed_parts(self.space, (name for name in terms if not terms[name].random))
        yield summary.printed_ems(self.ems, self.df, fixed, self.error_terms)
        yield "Q(...) stands for the squared effects of fixed terms."
