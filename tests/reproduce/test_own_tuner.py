"""A user's tuner and several seeds in the studies."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import morrow
from morrow.reproduce import anfis, optimisers
from tests.markets import make_random_market
from tests.reproduce.studies import OWN_TUNER, run_small_study


def test_own_tuner_joins_study_and_seeds_are_pooled(tmp_path):
    market = make_random_market(1, 300)
    study, tables = run_small_study(
        anfis, market, tmp_path, [OWN_TUNER], seeds=2, population=6, generations=3
    )
    settings = study.settings.model_dump(exclude_defaults=True) | {"seeds": 1}
    settings["predictor"] = f"anfis-{OWN_TUNER},anfis-chhho"
    runs = [morrow.walkforward(**settings | {"seed": seed}) for seed in (0, 1)]
    errors = [
        run.accuracy.set_index(["predictor", "symbol"])["rmse"]["anfis-CrossEntropy", "S00"] for run in runs
    ]
    assert errors[0] != errors[1]
    assert tables["Errors"]["anfis-CrossEntropy"]["S00", "rmse"] == pytest.approx(np.mean(errors))
    row = tables["Seeds"].loc["anfis-CrossEntropy", "rmse"]
    assert row[["mean", "sd"]].tolist() == pytest.approx([np.mean(errors), np.std(errors, ddof=1)])
    assert not any("@" in table.to_string() for table in tables.values())

    ratios = sum(run.pooled_accuracy["rmse_vs_naive"] for run in runs)
    gain = tables["Tuners"]["gain"]["anfis-CrossEntropy", "anfis-chhho", "error"]
    assert gain == pytest.approx(1 - ratios["anfis-CrossEntropy"] / ratios["anfis-chhho"])
    assert "anfis-CrossEntropy" in study.notes[-2] and "the paper's anfis-chhho" in study.notes[-2]

    scores = [run.trials.query("predictor == 'anfis-CrossEntropy'")["validation_score"].min() for run in runs]
    curve = tables["Convergence"].loc["anfis"].loc["anfis-CrossEntropy"]
    assert curve.iloc[-1].tolist() == pytest.approx([np.mean(scores), min(scores), max(scores)])


def test_rank_tests_pair_runs_and_correct_for_functions():
    proposed, leads = np.arange(15.0) + 20, np.linspace(0.1, 0.5, 15)
    rows = {
        ("shifted", function, method): proposed - (method == "own") * sign * leads
        for function, sign in {"F1": 1, "F2": 1, "F3": -1, "F4": 0}.items()
        for method in ("msoa", "own")
    }
    errors = pd.DataFrame(rows).T.rename_axis(["frame", "function", "method"])
    p_values, wins = optimisers.run_rank_tests(errors)
    assert wins.loc["shifted", "own"].tolist() == [2, 1]
    assert p_values["own"].tolist() == pytest.approx([3 * 2 * stats.norm.sf(60 / np.sqrt(310))] * 3)
