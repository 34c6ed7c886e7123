import io

import pytest
from rich.console import Console

from morrow.report.summary import print_summary
from tests.markets import make_random_market
from tests.scoring.outcomes import (
    add_index,
    make_noise_forecasts,
    make_output,
    score_as_run,
    weight_rising_stocks,
)

MARKET = add_index(make_random_market(), "[bold]شاخص[/x]\x1b[2J")
LONG_PREDICTOR_NAME = "tf-imf-cgm-nas-with-a-name-far-longer-than-any-column"


@pytest.mark.parametrize("strategies", [None, {"markowitz-guarded": weight_rising_stocks}])
def test_summary_fits_80_columns_without_truncation(strategies):
    run = score_as_run(
        make_output(MARKET, {LONG_PREDICTOR_NAME: make_noise_forecasts(MARKET, 1)}, strategies)
    )
    text = repr(run)
    assert max(map(len, text.splitlines())) <= 80
    assert "…" not in text
    assert f"{run.pooled_accuracy.loc[LONG_PREDICTOR_NAME, 'rmse_vs_naive']:.4f}" in text
    assert ("without forecasts" in text) == ("Sharpe" in text) == bool(strategies)
    assert " ".join(run.verdict[:2]) in " ".join(text.split())


def test_names_are_escaped_in_ascii_console_and_notebook():
    run = score_as_run(
        make_output(MARKET, {"<b>": make_noise_forecasts(MARKET, 1)}, {"rule": weight_rising_stocks})
    )
    stream = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    print_summary(run, Console(file=stream, width=80))
    assert b"[bold]????[/x]?[2J" in stream.buffer.getvalue()
    assert "&lt;b&gt;" in run._repr_html_()
    assert "<b>" not in run._repr_html_()
