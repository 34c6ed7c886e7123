"""The verdict: a run's outcome, its headline result and the evidence, as plain sentences."""

from morrow.formatting import MAX_PAIRS_IN_ANSWER, format_count, format_list, format_pair_name, get_bar_name
from morrow.metrics.inference import MIN_TEST_DATES
from morrow.metrics.seeds import average_seeds
from morrow.results.tables import Results
from morrow.verdict.evidence import describe_evidence
from morrow.verdict.headline import describe_headline
from morrow.verdict.outcome import Outcome, classify_outcome
from morrow.verdict.selection import list_leading_keys


def write_verdict(run: Results) -> list[str]:
    """Return the sentences of the verdict on `run`, starting with the answer."""
    run = average_seeds(run)
    return [format_answer(run), *describe_headline(run), *describe_evidence(run)]


def format_answer(run: Results) -> str:
    """Return the verdict's one-sentence answer to whether `run` shows skill, chosen by its `Outcome`."""
    if not run.beats_naive:
        return "Only the naive forecast was run, so there is no skill to test."
    match classify_outcome(run):
        case Outcome.TOO_SHORT:
            length = format_count(run.summary["test_bars"], get_bar_name(run))
            requirement = f"telling skill from luck needs {MIN_TEST_DATES}"
            return f"Too short to judge: the test has {length}, and {requirement}."
        case Outcome.SKILL_AFTER_COSTS:
            names = [format_pair_name(pair) for pair in list_leading_keys(run)]
            return f"Evidence of skill after costs, for {format_list(names, MAX_PAIRS_IN_ANSWER)}."
        case Outcome.WEAK_SKILL_AFTER_COSTS:
            return "Some evidence of skill after costs, but not enough for the number of variants tried."
        case Outcome.KNOWN_STYLES:
            return "Explained by known styles: net of them, the forecasts show no skill."
        case Outcome.MIXED:
            return "Mixed evidence: a strategy beat its baselines, on forecasts that show no skill."
        case Outcome.FORECASTING_SKILL if run.comparisons.empty:
            return "Evidence of forecasting skill, before any costs."
        case Outcome.FORECASTING_SKILL:
            return "Evidence of forecasting skill, but not that it pays after costs."
    return "No evidence of skill."
