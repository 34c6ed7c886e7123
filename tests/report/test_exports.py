"""`Run.figures` and `Run.to_latex`."""

import numpy as np
import pandas as pd
import pytest

import morrow


@pytest.fixture(scope="module")
def loaded_run(get_saved_run):
    return morrow.load_run(get_saved_run("edge").path)


def test_every_chart_is_a_valid_figure(run):
    names_by_title = {name.partition(": ")[0]: name for name in run.figures}
    for name in names_by_title.values():
        assert run.figures[name].to_json()


def test_figure_shows_the_saved_equity(loaded_run):
    equity = pd.read_csv(loaded_run.path / "equity.csv").groupby(["predictor", "strategy"])["equity"]
    expected = equity.get_group(loaded_run.backtest_keys[0])
    np.testing.assert_allclose(loaded_run.figures["The account's value after costs"].data[0].y, expected)


def test_latex_escapes_all_text(loaded_run):
    frame = pd.DataFrame(
        {"p_%": [0.12345, np.nan], "n": [1, 20]}, pd.Index([r"[a] \input{x}", "S&P\n\n$#~^<"], name="a_b")
    )
    assert loaded_run.to_latex(frame, caption="5% & more", label="tab:a_b").splitlines() == [
        r"\begin{table}",
        r"\centering",
        r"\caption{5\% \& more}\label{tab:a_b}",
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"a\_b & p\_\% & n \\",
        r"\midrule",
        r"{[}a] \textbackslash{}input\{x\} & 0.1235 & 1 \\",
        r"S\&P \$\#\textasciitilde{}\textasciicircum{}$<$ & -- & 20 \\",
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]


def test_latex_tables_have_the_saved_values(loaded_run):
    expected = pd.read_csv(loaded_run.path / "performance.csv")["sharpe"]
    rows = loaded_run.to_latex("performance", ["sharpe"]).replace("--", "nan").splitlines()[4:-2]
    np.testing.assert_allclose([float(row.rstrip("\\")) for row in rows], expected, atol=0.005)
    assert f"{expected[0]:.2f}" in loaded_run.to_latex("Every account, after costs")
    for name in ("trades", "trials", "seeds"):
        assert loaded_run.to_latex(name).count("\n") == len(getattr(loaded_run, name)) + 6


def test_unknown_table_or_column_is_reported(loaded_run):
    with pytest.raises(morrow.SettingsError, match="Did you mean performance"):
        loaded_run.to_latex("performace")
    with pytest.raises(morrow.SettingsError, match="Did you mean sharpe"):
        loaded_run.to_latex("performance", ["sharp"])
