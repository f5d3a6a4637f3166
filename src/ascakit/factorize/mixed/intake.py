"""Reading the responses, formula and design of a mixed model."""

from typing import Any

from ascakit.design.mixed import MixedLayout
from ascakit.design.slopes import split_slopes
from ascakit.preprocess.intake import Responses, take_in
from ascakit.preprocess.pipeline import Pipeline


def take_in_mixed(
    responses: Any, formula: str, design: Any, pipeline: Pipeline, **options: Any
) -> tuple[Responses, MixedLayout]:
    """Match responses to their design. `options` are keywords of :class:`ascakit.Design`."""
    if pipeline.centrings:
        raise ValueError(
            "Centring within levels would distort the variance components. Leave out "
            f"WithinLevels, and add {pipeline.centrings[0].factor!r} to the formula."
        )
    plain, slopes = split_slopes(formula)
    taken, read = take_in(responses, plain, design, **options)
    taken.refuse_empty_variables()
    return taken, MixedLayout.of(formula, read, options, slopes)
