"""PC-ANOVA: classical ANOVA of the data's leading principal component scores."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from ascakit._checks import check_count
from ascakit._result import Section
from ascakit.factorize import ASCAModel
from ascakit.factorize.components import Components, pca_fields
from ascakit.factorize.effects import variables_of
from ascakit.factorize.svd import leading_axes
from ascakit.inference.follow_up.anova import Anova, anova
from ascakit.methods.shared_steps import check_least_squares, rounding_ss
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.pipeline import Pipeline


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PCAnova(Components):
    """A PCA of the whole table, with an ANOVA of each score. :func:`pc_anova` makes one.

    It has the attributes of :class:`~ascakit.factorize.Components`, and these.

    Attributes
    ----------
    model : ASCAModel
        The design fitted to the scores, for ``pairwise`` and ``marginal_means``.
    anova : Anova
        Its F-tests, in which the components are the variables.
    notes : tuple of str
    """

    model: ASCAModel
    anova: Anova
    notes: tuple[str, ...]

    @property
    def table(self) -> pd.DataFrame:
        """The ANOVA tables, with a row for each component and term."""
        tables = {name: self.anova.table(name) for name in self.scores.columns}
        return pd.concat(tables, names=["component", "term"])

    def _sections(self) -> Iterator[Section]:
        yield from Components._sections(self)
        yield from self.notes
        yield self.table.drop(columns="ms")


def pc_anova(model: ASCAModel, n_components: int = 2, *, adjust: str | None = "fdr_bh") -> PCAnova:
    """Test each term on each of the data's leading principal components.

    The components are chosen without the design, so the F-tests are exact under normal
    errors. An effect that lies outside them goes unseen.

    Parameters
    ----------
    model : ASCAModel
        A fit from :func:`ascakit.asca`, to complete data.
    n_components : int, default 2
    adjust : {"fdr_bh", "fdr_by", "holm", "bonferroni", None}
        How each term's p-values are adjusted for the number of components.

    Returns
    -------
    PCAnova

    See Also
    --------
    anova : ANOVA of each variable.
    apca : ANOVA first, and PCA of an effect plus error.

    References
    ----------
    Luciano & Næs (2009), Food Qual. Prefer. 20:167.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> ak.pc_anova(model, 3).anova.p_value.shape
    (3, 3)
    """
    check_least_squares("pc_anova", model)
    count, design = check_count("n_components", n_components), model.design
    model.responses.refuse_missing(
        "Imputed values carry the effects that are tested. Drop those variables, or use "
        "anova(model) or permutation_test(model), which allow for them."
    )
    tested = model.tested
    values = tested.decomposition.values()
    axes = leading_axes(values, count, "the table", rounding_ss(tested))
    fields = pca_fields(model, values, axes)
    fitted = ASCAModel.fit(Responses.from_frame(fields["scores"]), design, Pipeline())
    fixed = tuple(name for name, term in design.terms.items() if not term.random)
    return PCAnova(
        method="PC-ANOVA",
        term=design.formula,
        **fields,
        explained_of="the total",
        labels=design.labels(variables_of(design, fixed)).set_axis(model.samples),
        model=fitted,
        anova=anova(fitted, adjust),
        notes=tuple(model.pipeline.test_notes),
        _design=design,
    )
