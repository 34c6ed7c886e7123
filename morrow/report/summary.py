"""A run's verdict and summary table, for a terminal or a notebook."""

from copy import copy
from io import StringIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from morrow.formatting import format_number, format_p_value, format_seed_clause, get_benchmark_name
from morrow.metrics.seeds import average_seeds
from morrow.report.labels import get_predictor_labels
from morrow.report.templating import TEMPLATE_ENVIRONMENT
from morrow.report.terminal_text import sanitize_text
from morrow.results.tables import REQUIRED_COLUMNS, Results
from morrow.verdict.headline import describe_headline
from predictors.registry import NAIVE
from strategies.registry import EQUAL_WEIGHT

SUMMARY_TEXT_WIDTH = 80


def build_summary_table(run: Results) -> tuple[list[str], list[list[str]]]:
    """Return the header and the formatted rows that summarize `run`. The first column is a label."""
    build_table = _build_performance_table if run.backtest_keys else _build_accuracy_table
    (label_heading, *headings), rows = build_table(average_seeds(copy(run)))
    return [label_heading + format_seed_clause(run), *headings], rows


def _build_performance_table(run: Results) -> tuple[list[str], list[list[str]]]:
    """Return the header and rows of each account's performance after costs, grouped by strategy."""
    results, labels = run.results, get_predictor_labels(run)

    def format_row(name: str, result: dict) -> list[str]:
        """Return the cells for `result`: `name`, final equity, Sharpe ratio, CAGR, drawdown and turnover."""
        return [
            name,
            format_number(run.settings.cash * (1 + result["total_return"]), ",.0f"),
            format_number(result["sharpe"]),
            format_number(result["cagr"], ".1%"),
            format_number(result["max_drawdown"], ".1%"),
            format_number(result["turnover"], ".1f") if "turnover" in result else "",
        ]

    rows = []
    for strategy in dict.fromkeys(strategy for _, strategy in run.backtest_keys if strategy != EQUAL_WEIGHT):
        rows.append([strategy, *[""] * 5])
        for predictor in (
            predictor for predictor, traded_strategy in run.backtest_keys if traded_strategy == strategy
        ):
            name = "without forecasts" if predictor == NAIVE else labels[predictor]
            rows.append(format_row(f"  {name}", results.loc[predictor, strategy].to_dict()))
    rows.append(format_row("equal weights", results.loc[NAIVE, EQUAL_WEIGHT].to_dict()))
    if run.summary["index"]:
        rows.append(format_row(get_benchmark_name(run), run.summary["index"]))
    return ["After costs", "Final value", "Sharpe", "CAGR", "Drawdown", "Turnover"], rows


def _build_accuracy_table(run: Results) -> tuple[list[str], list[list[str]]]:
    """Return the header and rows of each predictor's pooled forecast accuracy."""
    table = run.significance.join(run.pooled_accuracy, on="predictor")
    rows = [
        [
            get_predictor_labels(run)[row["predictor"]],
            format_number(row["rmse_vs_naive"], ".4f"),
            format_p_value(row["p_adjusted"]),
            format_number(row["mape"], ".2%"),
            format_number(row["hit_rate"], ".1%"),
            format_number(row["ic"], ".3f"),
        ]
        for row in table.to_dict("records")
    ]
    return ["Predictor", "RMSE/naive", "p", "MAPE", "Hit rate", "IC"], rows


def render_summary_html(run: Results) -> str:
    """Return the verdict and the summary table of `run` as an HTML fragment for a notebook."""
    header, rows = build_summary_table(run)
    table_names = [name for name in REQUIRED_COLUMNS if len(getattr(run, name))]
    return TEMPLATE_ENVIRONMENT.get_template("notebook.html").render(
        run=run, header=header, rows=rows, table_names=table_names
    )


def print_summary(run: Results, console: Console) -> None:
    """Print the summary table and the verdict of `run` to `console`."""
    (label_heading, *value_headings), rows = build_summary_table(run)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(label_heading, overflow="fold")
    for heading in value_headings:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*(_to_literal_text(cell, console) for cell in row))
    console.print(table)
    console.print()
    headline, *sentences = run.verdict
    opening_sentences = describe_headline(run)
    console.print(_to_literal_text(headline, console), style="bold")
    for sentence in opening_sentences:
        console.print(_to_literal_text(sentence, console))
    bullet_list = Table.grid(padding=(0, 1))
    bullet_list.add_column(no_wrap=True)
    bullet_list.add_column(overflow="fold")
    for sentence in (candidate for candidate in sentences if candidate not in opening_sentences):
        bullet_list.add_row("-", _to_literal_text(sentence, console))
    console.print()
    console.print(bullet_list)


def render_summary_text(run: Results) -> str:
    """Return the summary table, the verdict and the output directory of `run` as plain text."""
    buffer = StringIO()
    print_summary(run, Console(file=buffer, width=SUMMARY_TEXT_WIDTH, color_system=None, force_jupyter=False))
    lines = [line.rstrip() for line in buffer.getvalue().splitlines()]
    return "\n".join([*lines, *([f"Saved in {run.path}"] if run.path else [])])


def _to_literal_text(text: str, console: Console) -> Text:
    """Return `text` sanitized for `console`, as a `Text` object so that Rich parses no markup in it."""
    return Text(sanitize_text(text, console.encoding))
