"""The sentences that printed tests share."""

from collections.abc import Iterator, Mapping

from ascakit._checks import listing
from ascakit._result import by_term
from ascakit.inference.resampling.corrections.scaling import VARIANCE_CAUTION, WEIGHTED
from ascakit.inference.resampling.terms import Outcome

SUMMARY_ALPHA = 0.05


def significant_terms(p_values: Mapping[str, float]) -> str:
    """Name the terms whose p-values are small."""
    if names := [name for name, p in p_values.items() if p <= SUMMARY_ALPHA]:
        return f"Significant at p <= {SUMMARY_ALPHA}: {', '.join(names)}."
    return f"No tested term is significant at p <= {SUMMARY_ALPHA}."


def _floor(test: Outcome) -> str:
    if test.at_minimum:
        return test.p_text
    unreachable = test.p_minimum > SUMMARY_ALPHA
    return f"no p-value could be below {test.p_minimum:.3g}" if unreachable else ""


def _draws(test: Outcome) -> str:
    return f"all {len(test.null):,} arrangements" if test.exact else f"{len(test.null):,} draws"


def outcome_notes(outcomes: Mapping[str, Outcome]) -> Iterator[str]:
    """Say what limits the p-values, and what was drawn."""
    yield from by_term({name: _floor(test) for name, test in outcomes.items()})
    yield from by_term({name: f"{test.scheme}; {_draws(test)}" for name, test in outcomes.items()})
    if few := [name for name, test in outcomes.items() if WEIGHTED in test.corrections]:
        yield (
            f"For {listing(few)}: {VARIANCE_CAUTION}"
            if len(few) < len(outcomes)
            else VARIANCE_CAUTION
        )
