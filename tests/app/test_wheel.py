"""The built wheel holds everything that a run needs."""

import shutil

from tests.app.cli_runner import ROOT, TINY_OPTIONS, run_python

PACKAGES = "morrow strategies predictors portfolio tuners datafeeds"


def test_installed_wheel_runs_main_job_from_another_directory(tmp_path, monkeypatch, empty_cache):
    source, site, work = (tmp_path / name for name in ("source", "site", "work"))
    for package in PACKAGES.split():
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    assert run_python("-m", "pip", "wheel", *offline, source, "--wheel-dir", tmp_path).code == 0
    assert (
        run_python("-m", "pip", "install", *offline, *tmp_path.glob("morrow-*.whl"), "--target", site).code
        == 0
    )

    work.mkdir()
    monkeypatch.setenv("PYTHONPATH", str(site))
    assert str(site) in run_python("-c", "import morrow; print(morrow.__file__)", cwd=work).out
    options = [*TINY_OPTIONS, "--start=2011-01-01", "--strategy=top-k", "--jobs=1"]
    result = run_python(site / "bin" / "morrow", "backtest", "--predictor=birnn-msoa", *options, cwd=work)
    assert result.code == 0, result.err
    assert [path.name for path in work.iterdir()] == ["runs"]
    assert len(list(work.glob("runs/*/report.html"))) == len(list(work.glob("runs/*/tearsheets/*.html"))) == 1
