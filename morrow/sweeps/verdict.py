"""A sweep's verdict: each run's tests corrected for the other variants, and its sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from datafeeds.common.calendars import format_timestamp
from morrow.formatting import (
    format_count,
    format_list,
    format_number,
    format_p_clause,
    format_pair_name,
    get_bar_name,
)
from morrow.metrics.inference import adjust_holm, run_mean_test
from morrow.metrics.performance import correct_comparisons
from morrow.metrics.sharpe import compute_deflated_sharpes
from morrow.metrics.skill import add_skill_tests
from morrow.results.tables import uses_forecasts
from morrow.runtime.fingerprint import hash_values
from morrow.sweeps.choice import ASSUMPTION_FIELDS, MIN_COMMON_BARS, ChoiceRecord, get_cost_rates
from morrow.sweeps.evaluation import Evaluation
from morrow.sweeps.grid import format_assignments
from morrow.verdict.answer import format_answer
from morrow.verdict.headline import format_benchmark_name
from morrow.verdict.outcome import Outcome, classify_outcome


def correct_for_variants(
    evaluations: Sequence[Evaluation], forecast_count: int
) -> tuple[list[Evaluation], int]:
    """Return `evaluations` with the sweep's other variants added to their `--tries`, and the variant count.

    A variant is a distinct account that uses forecasts. There are at least `forecast_count`, the number of
    predictors in all the sweep's walk-forwards.
    """
    digests = [set(map(hash_values, entry.active_returns.values())) for entry in evaluations]
    account_count = len(set().union(*digests))
    corrected = [
        _add_tries(
            entry, max(account_count - len(entry_digests), forecast_count - len(entry.run.beats_naive))
        )
        for entry, entry_digests in zip(evaluations, digests, strict=True)
    ]
    return corrected, max(account_count, forecast_count)


def _add_tries(evaluation: Evaluation, added_count: int) -> Evaluation:
    """Return `evaluation` with `added_count` more `--tries` in its settings and its tests."""
    run, tries = evaluation.run, evaluation.run.settings.tries + added_count
    p_values, deflated = np.full((2, len(run.performance)), np.nan)
    for index, key in enumerate(run.results.index):
        if uses_forecasts(key) and np.isfinite(run.performance["active_t"].iloc[index]):
            returns, trial_count = evaluation.active_returns[key], tries + len(evaluation.active_returns) - 1
            p_values[index] = run_mean_test(returns)[1]
            (deflated[index],) = compute_deflated_sharpes(returns[None], trial_count)
    corrected = replace(
        run,
        performance=run.performance.assign(
            active_p_adjusted=adjust_holm(p_values, tries), deflated_sharpe=deflated
        ),
        comparisons=correct_comparisons(run.comparisons, tries),
    )
    skill = add_skill_tests(run.significance, run.signal, tries)
    corrected = replace(corrected, significance=skill["significance"], signal=skill["signal"])
    corrected = replace(corrected, summary=run.summary | {"outcome": classify_outcome(corrected).value})
    settings = evaluation.combination.settings.model_copy(update={"tries": tries})
    return replace(evaluation, combination=replace(evaluation.combination, settings=settings), run=corrected)


def get_outcome(evaluation: Evaluation) -> Outcome:
    """Return the outcome of `evaluation`, which `correct_for_variants` has corrected."""
    return Outcome(evaluation.run.summary["outcome"])


def select_strongest(evaluations: Sequence[Evaluation]) -> list[Evaluation]:
    """Return those of the corrected `evaluations` that reach the strongest outcome among them."""
    outcome = min(map(get_outcome, evaluations), key=list(Outcome).index)
    return [entry for entry in evaluations if get_outcome(entry) is outcome]


def write_sweep_verdict(
    evaluations: Sequence[Evaluation], variant_count: int, records: Sequence[ChoiceRecord]
) -> list[str]:
    """Return the answer for the corrected `evaluations` of `variant_count` variants, then the `records`."""
    strongest = select_strongest(evaluations)
    featured = records[0].last_choice if records else strongest[0]
    answer = format_answer((featured if featured in strongest else strongest[0]).run)
    highest_costs, survived_costs = (
        max(get_cost_rates(entry.run.settings) for entry in entries) for entries in (evaluations, strongest)
    )
    if survived_costs < highest_costs:
        answer = f"{answer.removesuffix('.')}; that does not hold at the highest costs tried."
    return [
        answer,
        _describe_tries(evaluations, strongest, variant_count),
        *_describe_choice(evaluations, records),
        *_describe_design(evaluations),
        *featured.caveats,
    ]


def _describe_tries(
    evaluations: Sequence[Evaluation], strongest: Sequence[Evaluation], variant_count: int
) -> str:
    """Say how many variants the answer allows for, and which of `evaluations` are the `strongest`."""
    tries, combination_count = evaluations[0].run.settings.tries, len(evaluations)
    text = (
        f"That allows for the {format_count(variant_count, 'variant')} tried in "
        f"{format_count(combination_count, 'combination')}{f', and {tries:,} before' if tries else ''}."
    )
    if len(strongest) == combination_count:
        return text
    common_values = {
        name: value
        for name, value in strongest[0].combination.values.items()
        if all(entry.combination.values[name] == value for entry in strongest)
    }
    condition = f", only with {format_assignments(common_values)}" if common_values else ""
    return f"{text} It holds for {len(strongest):,} of them{condition}."


def _describe_choice(evaluations: Sequence[Evaluation], records: Sequence[ChoiceRecord]) -> Iterator[str]:
    """Name the walk-forward choice of the first of `records`, and give its record and its overfitting."""
    if not records:
        yield (
            f"The combinations share fewer than {MIN_COMMON_BARS} test bars, too few for a walk-forward "
            "choice or a probability of backtest overfitting."
        )
        return
    record = records[0]
    choice, account, benchmark = record.last_choice, record.account, record.benchmark
    interval = format_count(record.interval_bars, get_bar_name(choice.run))
    choice_count = sum(entry is choice for entry in record.choices.values())
    yield (
        f"A walk-forward choice ends on {choice.combination.label}. Every {interval} it picks the best "
        f"Sharpe ratio so far for {_name_main_accounts(evaluations)}, and it picked that combination "
        f"{choice_count} of {format_count(len(record.choices), 'time')}."
    )
    if len(records) > 1:
        yield (
            "Nobody can choose costs or market rules, so that choice is among the combinations with "
            f"{format_assignments(record.assumptions)}. Each other assumption has a choice of its own."
        )
    active = account.returns - benchmark.returns
    lead, p_value = active.mean() * account.periods_per_year, run_mean_test(active)[1]
    yield (
        f"From {format_timestamp(record.dates[0])}, following those picks returned "
        f"{format_number(account.cagr, '.1%')} a year after costs, with a Sharpe ratio of "
        f"{format_number(account.sharpe)}. Its mean return was {format_number(abs(lead), '.1%')} a year "
        f"{'above' if lead > 0 else 'below'} that of {name_benchmark(record)}"
        + ("." if np.isnan(p_value) else f" ({format_p_clause(p_value)}).")
    )
    yield (
        f"On the same dates, the median combination had a Sharpe ratio of "
        f"{format_number(record.median_sharpe)}, and the best over the whole test, known only in "
        f"hindsight, {format_number(record.hindsight_account.sharpe)}."
    )
    if np.isnan(record.overfitting_probability):
        yield "There is no probability of backtest overfitting, since the combinations' returns are equal."
    else:
        yield (
            f"The probability of backtest overfitting is {record.overfitting_probability:.0%}: that often, "
            "the best combination on half of the dates is below the median on the rest. Chance gives 50%."
        )


def name_benchmark(record: ChoiceRecord) -> str:
    """Return the name of the benchmark of the accounts that `record` chose."""
    names = {
        format_benchmark_name(entry.run, entry.run.results.loc[entry.main_key])
        for entry in record.choices.values()
    }
    return names.pop() if len(names) == 1 else "each pick's benchmark"


def _name_main_accounts(evaluations: Sequence[Evaluation]) -> str:
    """Return the name of the account by which `evaluations` are ranked."""
    keys = {entry.main_key for entry in evaluations}
    return format_pair_name(keys.pop()) if len(keys) == 1 else "each combination's main account"


def _describe_design(evaluations: Sequence[Evaluation]) -> Iterator[str]:
    """Yield the caveats on a grid that varies only assumptions, or whose `evaluations` differ in dates."""
    first_values = evaluations[0].combination.values
    names = [
        name
        for name, value in first_values.items()
        if any(entry.combination.values[name] != value for entry in evaluations)
    ]
    if names and set(names) <= set(ASSUMPTION_FIELDS):
        yield (
            f"Nobody can choose {format_list(names, conjunction='or')} by its results, so read this sweep "
            "as a test of sensitivity. The cheapest value usually wins, which lowers the probability of "
            "overfitting."
        )
    if not all(entry.levels.index.equals(evaluations[0].levels.index) for entry in evaluations):
        yield (
            "The combinations' test periods differ. Each one's figures are for its own period, and the "
            "choice uses only the dates that all share."
        )
