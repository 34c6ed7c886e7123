import errno
import json
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from datafeeds.common.errors import RunDirectoryError
from morrow.results import run_directory
from morrow.results.output_directory import (
    STAGING_PREFIX,
    check_output_directory,
    create_output_directory,
    make_safe_file_names,
)
from morrow.results.tables import REQUIRED_COLUMNS
from morrow.run import load_run, save_run
from predictors.workers import InProcessWorkers
from tests.markets import make_random_market
from tests.scoring.outcomes import (
    add_index,
    make_noise_forecasts,
    make_output,
    score_as_run,
    weight_rising_stocks,
)

MARKET = replace(add_index(make_random_market(4, 160)), symbols=("=1+1", "NA", "0700", "ALL"))
BACKTEST = make_output(
    MARKET,
    {"model": make_noise_forecasts(MARKET, 1), "model@1": make_noise_forecasts(MARKET, 2)},
    {"rule": weight_rising_stocks},
)


@pytest.fixture(scope="module")
def saved_run(tmp_path_factory):
    run = score_as_run(BACKTEST)
    save_run(run, tmp_path_factory.mktemp("store") / "résultats d'été" / "run", InProcessWorkers())
    return run


@pytest.fixture(scope="module")
def walk_forward_run():
    return score_as_run(replace(BACKTEST, backtests=()))


def read_files(directory):
    return {file.relative_to(directory): file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def test_save_writes_documented_files(saved_run):
    names = "forecasts accuracy trades equity weights performance trials"
    expected = {
        "report.html",
        "tearsheets/model.rule.html",
        "models/model.npz",
        "settings.toml",
        "summary.json",
    }
    assert expected | {f"{name}.csv" for name in names.split()} <= {
        file.as_posix() for file in read_files(saved_run.path)
    }
    summary = json.loads((saved_run.path / "summary.json").read_text(encoding="utf-8"))
    assert (summary["format"], summary["beats_naive"]) == (3, {"model": False})
    assert summary["versions"]["numpy"] == np.__version__


def test_load_run_round_trips_saved_run(saved_run):
    loaded = load_run(saved_run.path)
    for name in REQUIRED_COLUMNS:
        expected, actual = getattr(saved_run, name), getattr(loaded, name)
        pd.testing.assert_frame_equal(
            expected, actual, check_exact=True, check_dtype=not expected.empty, obj=name
        )
    assert (loaded.summary, loaded.settings, loaded.path) == (
        saved_run.summary,
        saved_run.settings,
        saved_run.path,
    )
    np.testing.assert_array_equal(loaded.models["model"]["layer.weight"], np.eye(2))


def test_save_is_deterministic_after_rescoring_or_loading(saved_run, tmp_path):
    assert read_files(score_as_run(BACKTEST).save(tmp_path / "again")) == read_files(saved_run.path)
    assert read_files(load_run(saved_run.path).save(str(tmp_path / "copy"))) == read_files(saved_run.path)


def test_walk_forward_run_saves_no_trading_files(walk_forward_run, tmp_path):
    assert load_run(walk_forward_run.save(tmp_path)).performance.empty
    assert not {"trades.csv", "tearsheets"} & {entry.name for entry in tmp_path.iterdir()}


def test_save_escapes_formula_cells(saved_run):
    for file in saved_run.path.glob("*.csv"):
        assert "=1+1" not in pd.read_csv(file, dtype=str).to_numpy()
    assert "'=1+1" in pd.read_csv(saved_run.path / "forecasts.csv")["symbol"].tolist()


def test_default_directories_are_unique(walk_forward_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("time.strftime", lambda _: "noon")
    assert [walk_forward_run.save(), walk_forward_run.save()] == [
        Path("runs/noon-model"),
        Path("runs/noon-model-2"),
    ]


def test_safe_file_names_are_portable_and_unique():
    names = ["../a\\b:c", "Ridge", "ridge", "con.top-k", "..", "x" * 300, "x" * 301]
    assert make_safe_file_names(names) == [
        "_a_b_c",
        "Ridge",
        "ridge-2",
        "_con.top-k",
        "_",
        "x" * 60,
        "x" * 60 + "-2",
    ]


def test_save_rejects_occupied_path(walk_forward_run, tmp_path):
    (tmp_path / "notes.txt").write_text("notes")
    for path in (tmp_path, tmp_path / "notes.txt", tmp_path / "notes.txt" / "run"):
        for operation in (check_output_directory, walk_forward_run.save):
            with pytest.raises(RunDirectoryError, match=f"{re.escape(str(path))}.*--out"):
                operation(path)
    assert read_files(tmp_path) == {Path("notes.txt"): b"notes"}


def test_check_output_directory_rejects_invalid_name_without_side_effects(tmp_path):
    check_output_directory(tmp_path / "new" / "run")
    with pytest.raises(RunDirectoryError, match="x" * 300):
        check_output_directory(tmp_path / "new" / ("x" * 300) / "run")
    assert not list(tmp_path.iterdir())


def test_concurrent_saves_keep_exactly_one_run(tmp_path):
    barrier = threading.Barrier(2)

    def write_run(text):
        with create_output_directory(tmp_path, "model") as (staging_directory, _):
            for name in ("a.csv", "b.csv", "summary.json"):
                (staging_directory / name).write_text(text)
            barrier.wait(10)

    with ThreadPoolExecutor(2) as pool:
        errors = [task.exception() for task in [pool.submit(write_run, text) for text in "12"]]
    assert {type(error) for error in errors} == {type(None), RunDirectoryError}
    assert list(read_files(tmp_path).values()) == [b"2" if errors[0] else b"1"] * 3


@pytest.mark.parametrize(
    ("failure", "expected_error"),
    [(OSError(errno.ENOSPC, "No space left"), RunDirectoryError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_failed_save_removes_partial_output(walk_forward_run, tmp_path, monkeypatch, failure, expected_error):
    def raise_failure(*_):
        assert not (tmp_path / "run" / "summary.json").exists()
        raise failure

    monkeypatch.setattr(run_directory, "write_settings", raise_failure)
    with pytest.raises(
        expected_error, match="No space left" if expected_error is RunDirectoryError else None
    ):
        walk_forward_run.save(tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_stale_staging_directory_blocks_load_but_not_save(walk_forward_run, tmp_path):
    (tmp_path / f"{STAGING_PREFIX}abc").mkdir()
    (tmp_path / f"{STAGING_PREFIX}abc" / "summary.json").write_text("{}")
    with pytest.raises(RunDirectoryError, match=r"summary\.json"):
        load_run(tmp_path)
    assert load_run(walk_forward_run.save(tmp_path)).verdict == walk_forward_run.verdict
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("summary.json", '{"format": 99}', "format 99"),
        ("summary.json", "[]", "format None"),
        ("summary.json", '{"format": 1}', "summary.json"),
        ("summary.json", "{", "summary.json"),
        ("equity.csv", "", "equity.csv"),
        ("forecasts.csv", "a,b\n1,2\n", "forecasts.csv lacks predictor"),
        ("models/model.npz", "junk", "model.npz"),
    ],
)
def test_load_run_rejects_corrupt_file(saved_run, tmp_path, file, text, cause):
    directory = shutil.copytree(saved_run.path, tmp_path / "run")
    (directory / file).write_text(text)
    with pytest.raises(RunDirectoryError, match=cause):
        load_run(directory)


def test_load_run_rejects_pickled_weights(saved_run, tmp_path):
    directory = shutil.copytree(saved_run.path, tmp_path / "run")
    np.savez(directory / "models" / "model.npz", weights=np.array([{}], object))
    with pytest.raises(RunDirectoryError, match=r"model\.npz"):
        load_run(directory)


def truncate_file(file):
    lines = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join(lines[: len(lines) * 3 // 5]))


def reformat_dates(file):
    pd.read_csv(file, parse_dates=["date"]).to_csv(file, index=False, date_format="%d/%m/%Y")


TRUNCATED_TABLES = [
    "forecasts",
    "accuracy",
    "equity",
    "trades",
    "weights",
    "decisions",
    "performance",
    "benchmark",
]


@pytest.mark.parametrize(
    ("name", "damage"), [*((name, truncate_file) for name in TRUNCATED_TABLES), ("forecasts", reformat_dates)]
)
def test_load_run_rejects_edited_table(saved_run, tmp_path, name, damage):
    directory = shutil.copytree(saved_run.path, tmp_path / "run")
    damage(directory / f"{name}.csv")
    with pytest.raises(RunDirectoryError, match=f"{name}.csv"):
        load_run(directory)


def test_load_run_accepts_crlf_line_endings(saved_run, tmp_path):
    file = shutil.copytree(saved_run.path, tmp_path / "run") / "equity.csv"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    pd.testing.assert_frame_equal(load_run(file.parent).equity, saved_run.equity)


def test_save_keeps_tables_when_tear_sheet_fails(saved_run, tmp_path, monkeypatch, capsys):
    def raise_error(*_):
        raise ZeroDivisionError("<b>")

    monkeypatch.setattr("morrow.report.tear_sheet.page.render_statistics_pages", raise_error)
    directory = save_run(replace(saved_run), tmp_path / "run", InProcessWorkers())
    pd.testing.assert_frame_equal(load_run(directory).equity, saved_run.equity)
    assert "ZeroDivisionError: &lt;b&gt;" in (directory / "tearsheets/model.rule.html").read_text("utf-8")
    assert "Could not draw tearsheets/model.rule.html" in capsys.readouterr().err
