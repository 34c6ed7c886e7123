import numpy as np
import pandas as pd
import pytest

import morrow
from morrow.verdict.outcome import Outcome, classify_outcome
from tests.app.cli_runner import read_files, run_cli, run_python
from tests.markets import SHARED_DIRECTORY, needs_shared


def test_oracle_is_calibrated_and_gets_skill_verdict(tmp_path):
    assert run_cli("simulate", tmp_path / "m", "--stocks=10", "--days=1500").code == 0
    market = {"data": tmp_path / "m" / "prices", "forecasts": tmp_path / "m" / "oracle.csv"}
    run = morrow.backtest(**market, strategy="top-k", swap=1, jobs=1)
    forecasts = run.forecasts.query("predictor == 'external'").dropna(subset="actual_close")
    slope = np.polyfit(
        forecasts["forecast_return"], np.log(forecasts["actual_close"] / forecasts["close"]), 1
    )[0]
    assert slope == pytest.approx(1, abs=0.25)
    assert classify_outcome(run) is Outcome.SKILL_AFTER_COSTS


def test_simulate_rejects_nonempty_directory_and_invalid_size(tmp_path):
    (tmp_path / "existing.txt").touch()
    result = run_cli("simulate", tmp_path)
    assert result.code == 2 and str(tmp_path) in result.err
    assert "--stocks" in run_cli("simulate", tmp_path / "m", "--stocks=0").err
    assert list(read_files(tmp_path)) == ["existing.txt"]


@needs_shared
@pytest.mark.parametrize("options", [[], ["--signal=volume", "--seed=3"], ["--overnight", "--strength=0.1"]])
def test_simulate_matches_reference_generator(options, tmp_path):
    options = [*options, "--stocks=3", "--days=200"]
    run_cli("simulate", tmp_path / "actual", *options)
    run_python(SHARED_DIRECTORY / "tools" / "make_market.py", tmp_path / "expected", *options)
    assert len(read_files(tmp_path / "actual")) == 4
    for name in read_files(tmp_path / "expected"):
        pd.testing.assert_frame_equal(
            *(pd.read_csv(tmp_path / side / name) for side in ("actual", "expected"))
        )
