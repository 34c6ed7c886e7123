"""No edit to what a plug-in depends on leaves a stale result in the cache."""

import sys
from importlib import import_module

import numpy as np
import pytest

from morrow.runtime.cache import DiskCache
from morrow.runtime.pool import WorkerPool
from morrow.settings.plugins import hash_plugin_source, list_untracked_inputs, load_plugin
from tests.app.cli_runner import MODEL_SOURCE_PREFIX, ROOT
from tests.walk_forward import run_walk_forward

EXTEND_PATH = "import sys, os\nsys.path.insert(0, os.path.join(os.path.dirname(__file__), '{}'))\n"
# The plug-in's header, its expression for the forecast, and the edited file.
LAYOUTS = {
    "package": ("from my_lib.nested import VALUE", "VALUE", "code/my_lib/nested.py"),
    "attribute": ("from my_lib import nested", "nested.VALUE", "code/my_lib/nested.py"),
    "relative": ("from my_lib.facade import VALUE", "VALUE", "code/my_lib/nested.py"),
    "on-path": (
        EXTEND_PATH.format("") + "from my_lib import nested",
        "nested.VALUE",
        "code/my_lib/nested.py",
    ),
    "elsewhere": (EXTEND_PATH.format("../other") + "import my_lib2", "my_lib2.VALUE", "other/my_lib2.py"),
    "lazy": (
        EXTEND_PATH.format("../other") + "def get_value():\n    import my_lib2\n    return my_lib2.VALUE",
        "get_value()",
        "other/my_lib2.py",
    ),
    "data-file": (
        "from pathlib import Path",
        "int(Path(__file__).with_suffix('.txt').read_text()[-1])",
        "code/mine.txt",
    ),
}


@pytest.fixture(autouse=True)
def isolate_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [name for name in sys.modules if name.startswith("my_lib")]:
        del sys.modules[name]


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_edited_dependency_changes_forecasts(layout, market, tmp_path, trained):
    header, expression, edited_file = LAYOUTS[layout]
    write_file(
        tmp_path / "code/mine.py", f"{header}\n{MODEL_SOURCE_PREFIX}return {expression} / samples.scale"
    )
    write_file(tmp_path / "code/my_lib/facade.py", "from .nested import VALUE")
    for value in (1, 2, 2):
        trained.clear()
        write_file(tmp_path / edited_file, f"VALUE = {value}")
        result = run_walk_forward(market, f"{tmp_path / 'code/mine.py'}:Mine", 180, DiskCache(1))
        np.testing.assert_allclose(result.forecasts.returns[180:], value)
    assert bool(trained) == (layout == "data-file")


def test_workers_import_edited_module_again(tmp_path):
    write_file(tmp_path / "mine.py", EXTEND_PATH.format("") + "from my_lib.nested import get_value")
    for value in (1, 2):
        write_file(tmp_path / "my_lib/nested.py", f"def get_value(*_): return {value}")
        get_value = load_plugin(f"{tmp_path / 'mine.py'}:get_value")
        with WorkerPool(2) as pool:
            assert pool.map(get_value, None, range(4)) == [value] * 4


@pytest.mark.parametrize(
    "statement",
    ["os.environ['A']", "pd.read_csv(path)", "importlib.import_module(name)", "Booster('trees.txt')"],
)
def test_outside_input_is_detected(statement, tmp_path):
    write_file(tmp_path / "trees.txt", "")
    write_file(tmp_path / "mine.py", f"def compute(bars):\n    {statement}")
    (description,) = list_untracked_inputs(f"{tmp_path / 'mine.py'}:compute")
    assert description.startswith("mine.py, line 2")


def test_module_imported_by_the_user_is_not_trusted(tmp_path, monkeypatch):
    write_file(tmp_path / "my_lib2.py", "VALUE = 1")
    write_file(tmp_path / "mine.py", "from my_lib2 import VALUE")
    monkeypatch.syspath_prepend(tmp_path)
    import_module("my_lib2").VALUE = 2
    assert load_plugin(f"{tmp_path / 'mine.py'}:VALUE") == 2
    assert "my_lib2" in list_untracked_inputs(f"{tmp_path / 'mine.py'}:VALUE")[0]


def test_library_upgrade_changes_hash_and_unrelated_file_does_not(tmp_path, monkeypatch):
    write_file(tmp_path / "site-packages/my_lib3.py", "")
    write_file(tmp_path / "mine.py", "import my_lib3")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    hashes = []
    for version, unrelated_source in [(1, ""), (1, "x = 1"), (2, "x = 1")]:
        write_file(
            tmp_path / "site-packages/my_lib3.dist-info/METADATA", f"Name: my_lib3\nVersion: {version}"
        )
        write_file(tmp_path / "unrelated.py", unrelated_source)
        hashes.append(hash_plugin_source(f"{tmp_path / 'mine.py'}:my_lib3"))
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize("name", ["my_model", "my_transformer", "my_tuner"])
def test_example_plugins_are_cached(name):
    assert list_untracked_inputs(f"{ROOT / 'examples' / name}.py:Name") == []
