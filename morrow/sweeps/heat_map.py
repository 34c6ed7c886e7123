"""Lays out a sweep's Sharpe ratios as heat maps, for any number of varied settings."""

import math
from collections.abc import Sequence
from itertools import batched
from typing import Any, NamedTuple

from morrow.formatting import format_pair_name
from morrow.results.tables import BacktestKey, uses_forecasts
from morrow.sweeps.evaluation import Evaluation
from morrow.sweeps.grid import format_assignments, format_value
from morrow.sweeps.planning import group_combinations
from morrow.verdict.selection import list_proven_keys

MAX_COLUMNS = 6  # As many as fit a phone.
MAX_COLUMN_LABEL_LENGTH = 12


class HeatMapCell(NamedTuple):
    """One account of one combination."""

    sharpe: float
    is_proven: bool
    """Whether it shows skill after costs, allowing for the sweep's variants."""
    is_choice: bool


class HeatMapPanel(NamedTuple):
    """A table of cells over one or two settings. `caption` gives the values of any others."""

    caption: str
    row_name: str
    column_name: str
    column_labels: list[str]
    rows: dict[str, list[HeatMapCell]]


def build_heat_maps(
    evaluations: Sequence[Evaluation], choice: Evaluation | None
) -> dict[str, list[HeatMapPanel]]:
    """Return the panels of each account, by its name: the main one, then those that all `evaluations` have.

    The main account of `choice` is marked.
    """
    main_keys = [entry.main_key for entry in evaluations]
    title = format_pair_name(main_keys[0]) if len(set(main_keys)) == 1 else "Each combination's main account"
    accounts = {title: main_keys}
    for key_index, (predictor, strategy) in enumerate(evaluations[0].run.backtest_keys):
        # A varied predictor has the same index in every combination, under another name.
        keys = [key for entry in evaluations if (key := _find_key(entry, key_index, strategy))]
        if uses_forecasts((predictor, strategy)) and keys != main_keys and len(keys) == len(evaluations):
            accounts[format_pair_name(keys[0]) if len(set(keys)) == 1 else strategy] = keys
    proven_keys = [list_proven_keys(entry.run) for entry in evaluations]
    return {
        name: _build_panels(
            {
                entry: HeatMapCell(
                    entry.run.results["sharpe"][key], key in proven, entry is choice and keys is main_keys
                )
                for entry, key, proven in zip(evaluations, keys, proven_keys, strict=True)
            }
        )
        for name, keys in accounts.items()
    }


def _find_key(evaluation: Evaluation, key_index: int, strategy: str) -> BacktestKey | None:
    """Return the backtest at `key_index` in `evaluation`, if it trades `strategy`."""
    keys = evaluation.run.backtest_keys
    return keys[key_index] if key_index < len(keys) and keys[key_index][1] == strategy else None


def _build_panels(cells: dict[Evaluation, HeatMapCell]) -> list[HeatMapPanel]:
    """Arrange `cells` with the setting that has the most values down, and the next across.

    There is a panel for each combination of the other settings, and for every `MAX_COLUMNS` columns.
    """
    cells_by_combination = {entry.combination: cell for entry, cell in cells.items()}
    axes: dict[str, list[Any]] = {
        name: list(dict.fromkeys(combination.values[name] for combination in cells_by_combination))
        for name in next(iter(cells_by_combination)).values
    }
    names = sorted(axes, key=lambda name: -len(axes[name]))
    # Long labels, such as paths, fit beside a row but not above a column.
    names[:2] = sorted(
        names[:2], key=lambda name: max(map(len, map(str, axes[name]))) <= MAX_COLUMN_LABEL_LENGTH
    )
    row_name, *other_names = names
    column_name = other_names.pop(0) if other_names else ""
    column_labels = [format_value(value) for value in axes.get(column_name, ["Sharpe ratio"])]
    width = math.ceil(len(column_labels) / math.ceil(len(column_labels) / MAX_COLUMNS))
    panels = []
    for members in group_combinations(cells_by_combination, other_names):
        caption = format_assignments({name: members[0].values[name] for name in other_names})
        for indices in batched(range(len(column_labels)), width, strict=False):
            rows = {
                format_value(row[0].values[row_name]): [cells_by_combination[row[index]] for index in indices]
                for row in group_combinations(members, [row_name])
            }
            panels.append(
                HeatMapPanel(caption, row_name, column_name, [column_labels[i] for i in indices], rows)
            )
    return panels
