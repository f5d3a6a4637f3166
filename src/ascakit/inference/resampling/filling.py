"""Filling gaps anew for a term's test."""

from dataclasses import replace

from ascakit._linalg import column_squares, without
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.gaps import refill
from ascakit.inference.resampling import missing
from ascakit.inference.resampling.evidence import Evidence, can_hold_products
from ascakit.inference.resampling.hollow import HollowForm
from ascakit.inference.resampling.hypothesis import Hypothesis


def fill_for_test(
    evidence: Evidence, hypothesis: Hypothesis, form: HollowForm | None = None
) -> Evidence:
    """Fill any gaps from the model without the term, and correct for the noise that they lack.

    With the `form` of a robust test, that noise may differ between its clusters.
    """
    data, space = evidence.data, hypothesis.space
    if data.gaps is None or data.observed_df is None:
        return evidence
    if not data.observed_df.any():
        raise ValueError(
            f"No error degrees of freedom remain to test {hypothesis.term.name!r}: too many values "
            "are missing in every variable. Leave the highest interaction out of the formula."
        )
    model = space.row_basis @ hypothesis.nuisance()
    values, df = refill(data.values(), data.gaps, model)
    residuals, filled = (
        without(model, values),
        replace(evidence, data=Decomposition.of(values, space)),
    )
    if not residuals.any():
        return filled
    shortfall = missing.Shortfall(data.gaps, model, column_squares(residuals), df)
    if form is None:
        return filled.corrected(shortfall.with_equal_noise())
    rows, term = form.rows, space.row_basis @ hypothesis.basis
    filled = replace(filled, spread=missing.null_spread(rows, data.gaps, model, term, residuals))
    # For tall data the robust test's bias is slight beside its spread, and not worth n x n.
    if not (rows.clustered or can_hold_products(*values.shape)):
        return filled
    return filled.corrected(shortfall.with_unequal_noise(rows, filled.gram(hypothesis.basis)))
