"""Invalid input exits with status 2 before training, with one message that names the cause."""

import sys

import pytest

from morrow.settings import Settings, format_option_name
from tests.app.cli_runner import ROOT, run_cli, run_python

INVALID_OPTIONS = {
    "--predictor birn-msoa": "Did you mean birnn-msoa?",
    "--predictor=": "--predictor is empty",
    "--predictor naive-pso": "nothing to tune",
    "--predictor missing.py:Model": "no file missing.py",
    "--predictor ensemble --members ensemble": "--members",
    "--strategy top": "Did you mean top-k?",
    "--data missing.csv": "missing.csv",
    "--forecasts missing.csv": "missing.csv",
    "--config missing.toml": "missing.toml",
    "--end 2015-06-01": "Too short a history",
    "--test-start 2030-01-01": "after the last bar",
    "--test-start yesterday": "YYYY-MM-DD",
    "--test-start=": "YYYY-MM-DD",
    "--start 0": "YYYY-MM-DD",
    "--max-weight 0.1": "--max-weight",
    "--min-weight 0.6 --max-weight 0.5": "--min-weight",
    "--budget huge": "'quick', 'standard' or 'paper'",
    "--cluster nonsense://": "--cluster",
}


@pytest.mark.parametrize(("options", "cause"), INVALID_OPTIONS.items())
def test_invalid_option_fails_before_training(options, cause, prices, trained, tmp_path):
    result = run_cli("backtest", "--data", prices, "--jobs=1", "--out", tmp_path / "run", *options.split())
    assert (result.code, trained, result.out) == (2, [], "")
    assert cause in result.err
    assert len(result.err.splitlines()) == 1
    assert not (tmp_path / "run").exists()


NUMERIC_FIELDS = [
    name
    for name, field in Settings.model_fields.items()
    if field.annotation in (int, float, int | None, float | None)
]


@pytest.mark.parametrize("value", ["-7", "1e300", "nan", "many"])
def test_numeric_options_reject_out_of_range_values(value):
    assert len(NUMERIC_FIELDS) > 30
    result = run_cli("backtest", *(f"{format_option_name(name)}={value}" for name in NUMERIC_FIELDS))
    assert result.code == 2
    assert [
        name for name in NUMERIC_FIELDS if f"{format_option_name(name)} cannot be" not in result.err
    ] == []


def test_misspelled_config_key_is_reported(tmp_path):
    (tmp_path / "run.toml").write_text('Budget = "quick"\nrefit-evry = 5\n', encoding="utf-8")
    result = run_cli("backtest", "--config", tmp_path / "run.toml")
    assert result.code == 2
    assert "run.toml: There is no setting 'refit_evry'. Did you mean refit_every?" in result.err


def test_module_shadowing_a_package_is_reported(tmp_path):
    (tmp_path / "portfolio.py").write_text("", encoding="utf-8")
    result = run_python(
        "-c",
        f"import sys; sys.path.append({str(ROOT)!r}); import morrow.__main__ as m; m.main(['list'])",
        cwd=tmp_path,
    )
    assert result.code == 2
    assert "portfolio.py hides" in result.err


def test_hmm_without_hmmlearn_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "hmmlearn", None)
    result = run_cli("walkforward", "--predictor=hmm")
    assert result.code == 2
    assert '".[hmm]"' in result.err
