"""The example notebook, in a real kernel."""

import nbformat
from nbclient import NotebookClient

from tests.app.cli_runner import ROOT

CHECKS = """
import os

assert run.predictors == ["clipped", "quiet_trend", "naive"]
assert ("clipped", "hold_winners") in run.backtest_keys
assert "quiet_trend" in set(with_factor.importance["input"]) - set(without_factor.importance["input"])

entries = set(os.listdir(os.environ["MORROW_CACHE_DIR"]))
same = morrow.walkforward(predictor={"clipped": model}, add_inputs=quiet_trend, **settings)
assert set(os.listdir(os.environ["MORROW_CACHE_DIR"])) == entries
LOOKBACK = 5
edited = morrow.walkforward(predictor={"clipped": model}, add_inputs=quiet_trend, **settings)
assert same.forecasts.equals(with_factor.forecasts) and not edited.forecasts.equals(same.forecasts)
"""


def test_example_notebook_runs(prices, tmp_path, empty_cache, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(ROOT / "examples" / "research.ipynb", as_version=4)
    overrides = {
        "data": str(prices),
        "test_start": "2015-11-16",
        "features": "common",
        "horizons": 5,
        "jobs": 1,
    }
    notebook.cells[1].source += f"\nsettings |= {overrides!r}"
    notebook.cells.append(nbformat.v4.new_code_cell(CHECKS))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    figure_cell, latex_cell = notebook.cells[-3:-1]
    assert "application/vnd.plotly.v1+json" in figure_cell.outputs[-1].data
    assert r"clipped & hold\_winners" in latex_cell.outputs[0].text
