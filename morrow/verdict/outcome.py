"""Classifies a run into the outcome that opens its verdict."""

from enum import StrEnum, auto

from morrow.metrics.inference import MIN_TEST_DATES
from morrow.results.tables import Results
from morrow.verdict.selection import (
    list_proven_keys,
    list_skilled_keys,
    list_skilled_predictors,
    list_style_predictors,
    list_winning_keys,
)


class Outcome(StrEnum):
    """The answer of a verdict."""

    SKILL_AFTER_COSTS = auto()
    WEAK_SKILL_AFTER_COSTS = auto()
    FORECASTING_SKILL = auto()
    KNOWN_STYLES = auto()
    MIXED = auto()
    NO_SKILL = auto()
    TOO_SHORT = auto()


def classify_outcome(run: Results) -> Outcome:
    """Return the strongest outcome that the tests of `run` support."""
    if not run.beats_naive:
        return Outcome.NO_SKILL
    if run.summary["test_bars"] < MIN_TEST_DATES:
        return Outcome.TOO_SHORT
    if list_proven_keys(run):
        return Outcome.SKILL_AFTER_COSTS
    if list_skilled_keys(run):
        return Outcome.WEAK_SKILL_AFTER_COSTS
    if list_skilled_predictors(run):
        return Outcome.FORECASTING_SKILL
    if list_style_predictors(run):
        return Outcome.KNOWN_STYLES
    return Outcome.MIXED if list_winning_keys(run) else Outcome.NO_SKILL
