"""`Sweep`, the result of `morrow.sweep`, with its tables and its saving."""

import json
import math
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from datafeeds.common.csv_io import write_csv
from morrow.formatting import format_number
from morrow.report.terminal_text import sanitize_text
from morrow.results.output_directory import create_output_directory
from morrow.results.tables import uses_forecasts
from morrow.settings import Settings
from morrow.settings.toml_file import write_settings
from morrow.sweeps.choice import ChoiceRecord, build_choice_records
from morrow.sweeps.evaluation import Evaluation
from morrow.sweeps.verdict import correct_for_variants, get_outcome, select_strongest, write_sweep_verdict
from morrow.verdict.outcome import Outcome

_LINE_WIDTH, _MAX_PRINTED_ROWS = 100, 40


class Sweep:
    """The result of `morrow.sweep`. Each table starts with a column for each varied setting.

    Attributes:
        performance: `sweep.csv`: the rows of each combination's `performance.csv`, as in a run of its own.
        variants: `variants.csv`: the tests of each account that uses forecasts, corrected for the sweep.
        choices: `choices.csv`: the combination that the walk-forward choice picked on each `date`.
        choice: The varied values of its last pick, by name; `None` if the test is too short.
        choice_settings: All settings of that pick, with the sweep's other variants added to `tries`.
        overfitting_probability: The probability of backtest overfitting; NaN if it is undefined.
        variant_count: The number of variants that the sweep tried.
        outcome: The strongest outcome of any combination, after allowing for `variant_count`.
        verdict: The sentences that open `sweep.html`.
        path: The directory that the sweep was last saved to.
    """

    def __init__(self, evaluations: Sequence[Evaluation], forecast_count: int) -> None:
        """Judge `evaluations`, whose walk-forwards tested `forecast_count` predictors in all."""
        self.performance = _stack_tables(evaluations, lambda entry: entry.performance)
        self._evaluations, self.variant_count = correct_for_variants(evaluations, forecast_count)
        self._records = build_choice_records(self._evaluations)
        self.variants = _stack_tables(self._evaluations, _build_variant_table)
        self.outcome: Outcome = get_outcome(select_strongest(self._evaluations)[0])
        self.verdict = tuple(write_sweep_verdict(self._evaluations, self.variant_count, self._records))
        self.choices = _build_choice_table(self._records, _name_setting_columns(evaluations[0]))
        record = next(iter(self._records), None)
        self.choice: dict[str, Any] | None = record.last_choice.combination.values if record else None
        self.choice_settings: Settings | None = record.last_choice.combination.settings if record else None
        self.overfitting_probability = record.overfitting_probability if record else math.nan
        self.path: Path | None = None

    def save(self, path: str | Path | None = None) -> Path:
        """Write the tables, `sweep.html`, `sweep.json` and the choice's settings, and return their directory.

        `path` must be a new or empty directory. The default is a new one under `./runs`.
        """
        from morrow.sweeps.page import render_sweep_page

        probability = self.overfitting_probability
        summary = {
            "outcome": self.outcome.value,
            "variant_count": self.variant_count,
            "choice": self.choice,
            "overfitting_probability": None if math.isnan(probability) else probability,
            "verdict": self.verdict,
        }
        texts = {
            "sweep.html": render_sweep_page(self._evaluations, self._records, self.verdict),
            "sweep.json": json.dumps(summary, indent=2) + "\n",
        }
        tables = {"sweep": self.performance, "variants": self.variants, "choices": self.choices}
        with create_output_directory(None if path is None else Path(path), "sweep") as (staging, directory):
            for name, table in tables.items():
                write_csv(table, staging / f"{name}.csv")
            for name, text in texts.items():
                (staging / name).write_text(text, encoding="utf-8", newline="\n")
            if self.choice_settings:
                write_settings(self.choice_settings, staging)
        self.path = directory
        return directory

    def __repr__(self) -> str:
        rows = [
            entry.combination.values
            | {
                heading: format_number(entry.run.results[column][entry.main_key], spec)
                for heading, column, spec in (
                    ("Sharpe", "sharpe", ".2f"),
                    ("CAGR", "cagr", ".1%"),
                    ("Drawdown", "max_drawdown", ".1%"),
                    ("Turnover", "turnover", ".1f"),
                )
            }
            for entry in self._evaluations
        ]
        answer, *sentences = self.verdict
        bullets = (textwrap.fill(f"- {text}", _LINE_WIDTH, subsequent_indent="  ") for text in sentences)
        table = pd.DataFrame(rows).to_string(index=False, max_rows=_MAX_PRINTED_ROWS)
        return sanitize_text("\n".join([table, "", textwrap.fill(answer, _LINE_WIDTH), "", *bullets]))


def _name_setting_columns(evaluation: Evaluation) -> list[str]:
    """Return the varied settings of `evaluation`, with "_setting" after any that names a result too."""
    return [
        f"{name}_setting" if name in evaluation.performance else name
        for name in evaluation.combination.values
    ]


def _stack_tables(
    evaluations: Sequence[Evaluation], get_table: Callable[[Evaluation], pd.DataFrame]
) -> pd.DataFrame:
    """Concatenate `get_table` of each of `evaluations`, after a column for each varied setting."""
    tables = list(map(get_table, evaluations))
    values = pd.DataFrame([entry.combination.values for entry in evaluations])
    values.columns = _name_setting_columns(evaluations[0])
    repeated = values.loc[values.index.repeat(list(map(len, tables)))].reset_index(drop=True)
    return repeated.join(pd.concat(tables, ignore_index=True))


def _build_variant_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return the rows of `variants.csv` for the corrected `evaluation`."""
    run = evaluation.run
    table = run.performance.loc[
        list(map(uses_forecasts, run.results.index)),
        ["predictor", "strategy", "active_p_adjusted", "deflated_sharpe"],
    ]
    p_skill = table["predictor"].map(run.significance.set_index("predictor")["p_skill"])
    return table.assign(p_skill=p_skill, outcome=get_outcome(evaluation).value)


def _build_choice_table(records: Sequence[ChoiceRecord], columns: Sequence[str]) -> pd.DataFrame:
    """Return the rows of `choices.csv` for `records`, with the varied settings in `columns`."""
    rows = [
        [*entry.combination.values.values(), date]
        for record in records
        for date, entry in record.choices.items()
    ]
    return pd.DataFrame(rows, columns=[*columns, "date"])
