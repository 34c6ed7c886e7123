from dataclasses import replace

import pytest

from datafeeds.common.csv_io import read_written_csv
from morrow.__main__ import main
from morrow.api import walkforward
from morrow.reproduce import optimisers
from tests.markets import make_random_market, write_prices
from tests.reproduce.studies import OWN_TUNER

RUNTIME_OPTIONS = ["--jobs", "1", "--no-cache", "--quiet"]


def test_saved_settings_reproduce_printed_metrics(tmp_path, capsys):
    data = write_prices(replace(make_random_market(1, 300), symbols=("=1+1",)), tmp_path / "prices")
    output_directory = tmp_path / "out"
    run_reproduce_command(
        "ANFIS", "--data", data, "--budget", "quick", "--seed", 3, "--out", output_directory
    )
    saved = read_written_csv(output_directory / "errors.csv").set_index("metric")
    rerun_accuracy = walkforward(
        output_directory / "settings.toml", jobs=1, no_cache=True, quiet=True
    ).accuracy
    rmse = rerun_accuracy.set_index(["predictor", "symbol"]).loc[("anfis-pso", "=1+1"), "rmse"]
    assert saved.loc["rmse", "anfis-pso"] == rmse and f"{rmse:.4g}" in capsys.readouterr().out
    assert "'=1+1" in (output_directory / "errors.csv").read_text(encoding="utf-8")


def test_optimisers_study_saves_each_table(tmp_path, monkeypatch):
    run_benchmark = optimisers.run_benchmark
    monkeypatch.setattr(
        optimisers,
        "run_benchmark",
        lambda seed, workers, run_count, tuners: run_benchmark(seed, workers, run_count, 60, tuners),
    )
    run_reproduce_command("optimisers", "--seeds", 2, "--tuner", f"{OWN_TUNER},PSO", "--out", tmp_path)
    assert len(list(tmp_path.glob("*.csv"))) == 9
    p_values = read_written_csv(tmp_path / "p-values-against-msoa.csv")
    assert {"CrossEntropy", "pso"} < set(p_values) and len(p_values) == 46
    assert "CrossEntropy" in (tmp_path / "convergence.svg").read_text(encoding="utf-8")
    assert len(read_written_csv(tmp_path / "median-error.csv")) == 46


@pytest.mark.parametrize(
    ("arguments", "expected_value"),
    [
        (["brnn"], "brnn"),
        (["optimisers", "--tickers", "AAPL"], "--tickers"),
        (["anfis", "--tuner", "psso"], "no tuner 'psso'"),
        (["birnn", "--out", "."], "--out"),
        (["cgm", "--start", "2013-01-01"], "--start"),
    ],
)
def test_invalid_arguments_exit_with_error_and_write_nothing(
    arguments, expected_value, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "existing.txt").touch()
    with pytest.raises(SystemExit, match="2"):
        main(["reproduce", *arguments, *RUNTIME_OPTIONS])
    assert expected_value in capsys.readouterr().err
    assert [entry.name for entry in tmp_path.iterdir()] == ["existing.txt"]


def run_reproduce_command(*arguments):
    with pytest.raises(SystemExit, match="0"):
        main(["reproduce", *map(str, arguments), *RUNTIME_OPTIONS])
