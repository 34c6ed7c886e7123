import re
import runpy
import shutil

import pytest

import morrow
from datafeeds.common.errors import PluginError
from tests.app.cli_runner import MODEL_SOURCE_PREFIX, ROOT, run_cli, run_python
from tests.walk_forward import MINIMAL_BUDGET

EXAMPLES = ROOT / "examples"


def test_plugins_run_in_workers_and_reproduce_from_settings(prices, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "my-code")
    monkeypatch.chdir(tmp_path)
    predictors = [
        "my-code/my_model.py:Neighbours-my-code/my_tuner.py:CrossEntropy",
        "ridge-my-code/my_tuner.py:CrossEntropy",
    ]
    run = morrow.backtest(
        data=prices,
        predictor=predictors,
        strategy="my-code/my_strategy.py:calm_winners",
        jobs=2,
        **MINIMAL_BUDGET,
    )
    assert run.predictors == ["Neighbours-CrossEntropy", "ridge-CrossEntropy", "naive"]
    assert run.accuracy.query("symbol == 'ALL'")["ic"].iloc[0] > 0.15
    monkeypatch.chdir(ROOT)
    repeated_run = morrow.backtest(**run.settings.model_dump() | {"jobs": 1, "no_cache": True})
    assert repeated_run.equity.equals(run.equity)


RUNTIME_ERRORS = {
    "return 1 / 0": "mine.py, line 5: ZeroDivisionError",
    "return [0.0]": "one finite number for each",
    "return samples.targets": "future",
    "return (": "mine.py, line 5",
}


DEFINITION_ERRORS = {
    "def fitt(self, past, settings, seed): pass": "must define fit(self, past, settings, seed)",
    "def fit(self, past, settings): pass": "must define fit(self, past, settings, seed)",
    "fit = predict = lambda *_: 0; fixed = {'k': np.int64(3)}": "plain numbers",
    "fit = predict = lambda *_: 0; space = {'k': (1, 5)}": "Real, Integer or Choice",
    "inputs = 'close'": "tuple",
    "window = 100": "1 to 60",
}


@pytest.mark.parametrize(("body", "message"), DEFINITION_ERRORS.items())
def test_invalid_model_definition_is_reported(body, message, tmp_path):
    source = f"import numpy as np\nfrom predictors.model import Model\nclass Mine(Model):\n    {body}"
    (tmp_path / "mine.py").write_text(source, encoding="utf-8")
    with pytest.raises(PluginError, match=re.escape(message)):
        morrow.walkforward(predictor=f"{tmp_path / 'mine.py'}:Mine")


def test_plugin_sibling_module_is_available_in_workers(prices, tmp_path):
    (tmp_path / "my_guess.py").write_text("def guess(samples): return 0.25 / samples.scale", encoding="utf-8")
    source = f"import my_guess\n{MODEL_SOURCE_PREFIX}return my_guess.guess(samples)"
    (tmp_path / "mine.py").write_text(source, encoding="utf-8")
    run = morrow.walkforward(data=prices, predictor=f"{tmp_path / 'mine.py'}:Mine", jobs=2)
    assert run.forecasts["forecast_return"].max() == pytest.approx(0.25)


@pytest.mark.parametrize(("body", "message"), RUNTIME_ERRORS.items())
def test_plugin_runtime_error_is_reported(body, message, prices, tmp_path):
    (tmp_path / "mine.py").write_text(MODEL_SOURCE_PREFIX + body, encoding="utf-8")
    result = run_cli(
        "walkforward",
        "--data",
        prices,
        "--predictor",
        tmp_path / "mine.py:Mine",
        "--jobs=2",
        "--out",
        tmp_path / "run",
    )
    assert result.code == 2
    assert message in result.err


@pytest.fixture
def example_settings(prices, tmp_path, monkeypatch):
    """The name of a settings file with a minimal budget, in the working directory."""
    settings = MINIMAL_BUDGET | {"data": prices.as_posix()}
    text = "".join(f"{name} = {value!r}\n" for name, value in settings.items())
    (tmp_path / "tiny.toml").write_text(text, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    return "tiny.toml"


def test_script_without_main_guard_runs_with_workers(example_settings, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("LOKY_MAX_CPU_COUNT")
    result = run_python(EXAMPLES / "own_data_with_macro.py", example_settings, cwd=tmp_path)
    assert (result.code, "Warning" in result.err) == (0, False), result.err
    assert result.out.count("rmse_vs_naive") == 2


@pytest.mark.filterwarnings("error", "ignore::DeprecationWarning", "ignore::ResourceWarning")
@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("compare_families.py", "anfis-chhho"),
        ("sweep_costs.py", "sharpe"),
        ("factor_study.py", "quiet_trend"),
    ],
)
def test_example_script_runs(script, expected, example_settings, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [script, example_settings])
    runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    output = capsys.readouterr()
    assert expected in output.out and "Warning" not in output.err


def test_documented_network_learns_and_wrong_output_shape_is_reported(prices, tmp_path):
    source = (ROOT / "docs" / "extending.md").read_text("utf-8").split("```python")[1].split("```")[0]
    settings = {"data": prices, "predictor": f"{tmp_path / 'net.py'}:LastBar", "jobs": 1}
    (tmp_path / "net.py").write_text(source, encoding="utf-8")
    assert morrow.walkforward(**settings).pooled_accuracy["ic"].iloc[0] > 0.15
    (tmp_path / "net.py").write_text(source.replace("[:, 0]", ""), encoding="utf-8")
    with pytest.raises(PluginError, match=r"must return \(members, batch\)"):
        morrow.walkforward(**settings)


def test_model_named_like_its_base_class_is_accepted(prices, tmp_path):
    source = MODEL_SOURCE_PREFIX.replace("Mine", "Model") + "return 0.25 / samples.scale"
    (tmp_path / "mine.py").write_text(source, encoding="utf-8")
    run = morrow.walkforward(data=prices, predictor=f"{tmp_path / 'mine.py'}:Model", jobs=1)
    assert run.forecasts["forecast_return"].max() == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("bars['High'] / bars['low']", r"bars\['High'\].* open, high, low"),
        ("bars['exog:oil']", "exog:oil"),
        ("bars['trades']", "'compute_factor' is NaN or infinite on every bar"),
    ],
)
def test_input_that_reads_missing_column_is_reported(expression, message, prices, tmp_path):
    (tmp_path / "mine.py").write_text(f"def compute_factor(bars): return {expression}", encoding="utf-8")
    with pytest.raises(PluginError, match=message):
        morrow.walkforward(
            data=prices, predictor="ridge", add_inputs=f"{tmp_path / 'mine.py'}:compute_factor", jobs=1
        )
