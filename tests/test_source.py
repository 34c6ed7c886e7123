"""Rules about the source itself."""

import shutil
from importlib import import_module

import pytest

from docs.generate_reference import REFERENCE_PATH, render_reference
from tests.app.cli_runner import ROOT, run_python

PACKAGES = ("morrow", "strategies", "predictors", "portfolio", "tuners", "datafeeds")


@pytest.mark.parametrize(
    ("file", "matters"),
    [
        ("predictors/models/ridge.py", True),
        ("tuners/msoa.py", True),
        ("morrow/pipeline/walk_forward/walk.py", True),
        ("morrow/report/page.py", False),
    ],
)
def test_the_code_hash_follows_the_code_that_decides_forecasts(file, matters, tmp_path):
    from morrow.runtime.fingerprint import hash_forecasting_code

    for name in PACKAGES:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__", "*.gz"))
    with (tmp_path / file).open("a", encoding="utf-8") as source:
        source.write("EDITED = True\n")
    edited = run_python(
        "-c", "from morrow.runtime.fingerprint import hash_forecasting_code as h; print(h())", cwd=tmp_path
    )
    assert edited.code == 0, edited.err
    assert (edited.out.strip() != hash_forecasting_code()) == matters


@pytest.mark.parametrize("package_name", PACKAGES)
def test_exported_names_resolve(package_name):
    for init_file in (ROOT / package_name).rglob("__init__.py"):
        package = import_module(".".join(init_file.parent.relative_to(ROOT).parts))
        for name in getattr(package, "__all__", ()):
            assert getattr(package, name).__name__ == name


def test_reference_is_current():
    assert REFERENCE_PATH.read_text("utf-8") == render_reference(), "run `make reference`"
