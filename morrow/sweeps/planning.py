"""Groups a sweep's combinations by the forecasts that they share, and validates them before training."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from datafeeds.common.cache import Cache
from datafeeds.common.errors import UserError
from datafeeds.common.memory import get_memory_limit
from datafeeds.load import load_market
from datafeeds.settings import DataSettings
from morrow.pipeline.memory import limit_jobs_to_memory
from morrow.pipeline.plan import Plan, make_plan
from morrow.pipeline.trading import dry_run_strategies
from morrow.runtime.context import RuntimeContext
from morrow.settings.catalogue import resolve_strategies
from morrow.settings.toml_file import resolve_paths
from morrow.sweeps.grid import Combination
from strategies.resolve import resolve_trading
from strategies.settings import TradingSettings

_FORECAST_INDEPENDENT_FIELDS = TradingSettings.model_fields.keys() - {"fill"}
"""The settings that change no forecast. Labels run from fill to fill, so `fill` does."""
_MAX_RETAINED_MEMORY_FRACTION = 0.1


class ForecastGroup(NamedTuple):
    """The combinations that differ only in how they trade the forecasts of `plan`."""

    plan: Plan
    combinations: list[Combination]
    """With every default resolved."""


def plan_groups(combinations: Sequence[Combination], runtime: RuntimeContext) -> Iterator[ForecastGroup]:
    """Validate all `combinations` against their data, and only then yield their groups.

    The markets stay loaded if they are small beside the machine's memory, and are otherwise loaded again.
    The workers of `runtime` are limited to those that fit.
    """
    retained: list[ForecastGroup] = []
    panel_bytes: dict[int, int] = {}
    for group in _iter_groups(combinations, runtime.cache):
        limit_jobs_to_memory(group.plan, runtime, include_trading=True)
        for combination in {entry.settings.strategy: entry for entry in group.combinations}.values():
            dry_run_strategies(replace(group.plan, settings=combination.settings))
        panels = [
            panel for entry in group.plan.external_forecasts.values() for panel in entry.panels.values()
        ]
        panels += group.plan.market.get_panels().values()
        panel_bytes |= {id(panel): panel.nbytes for panel in panels}
        if retained and sum(panel_bytes.values()) > _MAX_RETAINED_MEMORY_FRACTION * get_memory_limit():
            continue
        retained.append(group)
    retained_labels = {entry.label for group in retained for entry in group.combinations}
    while retained:
        yield retained.pop(0)
    yield from _iter_groups(
        [entry for entry in combinations if entry.label not in retained_labels], runtime.cache
    )


def _iter_groups(combinations: Sequence[Combination], cache: Cache) -> Iterator[ForecastGroup]:
    """Yield the groups of `combinations`, loading each market once through `cache`."""
    names = list(combinations[0].values) if combinations else []
    for same_data in group_combinations(
        combinations, [name for name in names if name in DataSettings.model_fields]
    ):
        with _name_combination_in_errors(same_data[0]):
            market = load_market(same_data[0].settings, cache)
        for members in group_combinations(same_data, set(names) - _FORECAST_INDEPENDENT_FIELDS):
            with _name_combination_in_errors(members[0]):
                plan = make_plan(members[0].settings, cache, include_trading=True, market=market)
            yield ForecastGroup(plan, [_resolve_combination(combination, plan) for combination in members])


def group_combinations(combinations: Iterable[Combination], names: Iterable[str]) -> list[list[Combination]]:
    """Group `combinations` by their values of the varied settings `names`, in order of first appearance."""
    groups: dict[tuple, list[Combination]] = {}
    names = list(names)
    for combination in combinations:
        groups.setdefault(tuple(combination.values[name] for name in names), []).append(combination)
    return list(groups.values())


def _resolve_combination(combination: Combination, plan: Plan) -> Combination:
    """Return `combination` with the resolved settings of `plan`, except for its own trading settings."""
    given = resolve_paths(combination.settings)
    settings = plan.settings.model_copy(
        update={name: getattr(given, name) for name in _FORECAST_INDEPENDENT_FIELDS}
    )
    with _name_combination_in_errors(combination):
        resolve_strategies(settings.strategy)
        return replace(combination, settings=resolve_trading(settings, plan.market, plan.test_start_index))


@contextmanager
def _name_combination_in_errors(combination: Combination) -> Iterator[None]:
    """Prefix the message of a `UserError` with the label of `combination`."""
    try:
        yield
    except UserError as error:
        error.args = (f"With {combination.label}: {error}",)
        raise
