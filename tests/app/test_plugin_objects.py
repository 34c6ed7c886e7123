"""Plug-ins given as Python objects: their hash, their isolation, the workers and saved runs."""

import sys
import threading
from functools import partial
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from torch import nn

import morrow
from morrow.results.run_directory import write_results
from morrow.runtime.cache import DiskCache
from morrow.runtime.pool import WorkerPool
from morrow.settings import Settings
from morrow.settings.catalogue import list_predictors
from morrow.settings.plugins import hash_plugin_source, list_untracked_inputs, load_plugin
from morrow.settings.toml_file import build_settings
from predictors.adapters.module_instance import copy_module_instance
from predictors.model import Model
from tests.app.cli_runner import run_cli, run_python
from tests.walk_forward import run_walk_forward
from tuners.pso import ParticleSwarm

SHORT_TEST = {"test_start": "2015-11-16", "features": "common", "horizons": 1, "quiet": True}
PREAMBLE = "import abc, dataclasses, enum, functools, numpy as np, pandas as pd\n"
CELLS = {
    "code": "def f(): return VALUE",
    "default": "def f(a=VALUE): return a",
    "keyword-default": "def f(*, a=VALUE): return a",
    "closure": "f = (lambda a: lambda: a)(VALUE)",
    "global": "A = VALUE\ndef f(): return sum(A for _ in 'a')",
    "helper": "A = VALUE\ndef g(n): return g(n - 1) if n else A\ndef f(): return g(2)",
    "partial": "f = functools.partial(lambda a: a, a=VALUE)",
    "array": "A = np.zeros(5000)\nA[2500] = VALUE\ndef f(): return A.sum()",
    "frame": "A = pd.DataFrame({'a': [VALUE], 'b': ['x']})\ndef f(): return A.a.sum()",
    "set": "A = {'a', 'b', 'c', 'd', VALUE}\ndef f(): return (A - {'a', 'b', 'c', 'd'}).pop()",
    "memoized": "@functools.cache\ndef g(n): return g(n - 1) if n else VALUE\ndef f(): return g(2)",
    "attribute": "def f(): return f.a\nf.a = VALUE",
    "base": "class A(abc.ABC):\n a: int = VALUE\nclass B(A):\n def g(s): return super().a\nf = B().g",
    "dataclass": "@dataclasses.dataclass\nclass A:\n a: int\n def __call__(s): return s.a\nf = A(VALUE)",
    "method": "class A:\n @property\n def a(s): return VALUE\n def g(s): return s.a\nf = A().g",
    "globals": "A = VALUE\ndef f(): return globals().get('A')",
    "query": "A = VALUE\ndef f(): return len(pd.DataFrame({'a': [0, 1]}).query('a < @A'))",
    "enum": "class A(enum.Enum):\n X = VALUE\ndef f(): return A.X.value",
}
"""Notebook cells that define an `f` which returns VALUE."""


def execute_cell(source, file_name="cell"):
    namespace = {"__name__": "__main__"}
    exec(compile(PREAMBLE + source, file_name, "exec"), namespace)
    return namespace


def make_reference(plugin):
    return Settings(predictor=plugin, jobs=1).predictor[0]


@pytest.mark.parametrize("cell", CELLS.values(), ids=CELLS)
def test_hash_changes_only_with_behaviour(cell):
    first, moved, edited = (
        make_reference(execute_cell(prefix + cell.replace("VALUE", value), f"cell{index}")["f"])
        for index, (prefix, value) in enumerate([("", "1"), ("UNUSED = 1\n\n", "1"), ("", "2")])
    )
    assert hash_plugin_source(first) == hash_plugin_source(moved) != hash_plugin_source(edited)
    assert [load_plugin(reference)() for reference in (first, edited)] == [1, 2]
    assert list_untracked_inputs(first) == []


def test_hash_is_the_same_in_another_process(tmp_path):
    script = (
        f"{PREAMBLE}from morrow.settings.plugin_objects import convert_plugin_list\n"
        + "".join(f"{cell}\nprint(*convert_plugin_list(f))\n" for cell in CELLS.values())
    ).replace("VALUE", "1")
    expected = [make_reference(execute_cell(cell.replace("VALUE", "1"))["f"]) for cell in CELLS.values()]
    assert run_python("-c", script, cwd=tmp_path).out.split() == expected


def test_hash_covers_tensors_and_nested_parameters():
    source = "import torch\nA = torch.ones(3) * {}\ndef f(): return A"
    for create_plugin in (
        lambda value: execute_cell(source.format(value))["f"],
        lambda value: make_pipeline(FunctionTransformer(lambda x: x), Ridge(value)),
    ):
        first, same, edited = (make_reference(create_plugin(value)) for value in (1, 1, 2))
        assert first == same != edited
        assert list_untracked_inputs(first) == []


def test_global_in_a_nested_class_body_is_copied():
    source = "A = {}\ndef f():\n class B: b = A\n return B.b"
    first, edited = (make_reference(execute_cell(source.format(value))["f"]) for value in (1, 2))
    assert first != edited
    assert load_plugin(edited)() == 2


def test_reading_a_value_does_not_change_the_hash():
    namespace = execute_cell(
        "A = pd.DataFrame({'a': [1.0], 'b': pd.to_datetime(['2020'])})\nclass B: b: int\ndef f(): return A, B"
    )
    expected = make_reference(namespace["f"])
    exec("A.loc[0], A.describe(), B.__annotations__, B().__reduce_ex__(5)", namespace)
    assert make_reference(namespace["f"]) == expected


def test_sweep_keeps_objects_of_the_same_name_apart(prices):
    settings = SHORT_TEST | {"data": prices, "jobs": 1}
    settings["strategy"] = lambda now: (now.tradable() > 0) / len(now.symbols)
    sweep = morrow.sweep(vary={"predictor": [Ridge(1), Ridge(1e4)]}, **settings)
    expected = morrow.backtest(predictor=Ridge(1e4), **settings).performance["sharpe"][0]
    first, second = sweep.performance.drop_duplicates(sweep.performance.columns[0])["sharpe"]
    assert first != second == expected


@pytest.mark.parametrize("has_lock", [False, True])
def test_module_is_copied_from_memory(has_lock, tmp_path, monkeypatch):
    source = "import threading\nVALUE = 1\ndef get_value(): return VALUE\n"
    (tmp_path / "my_library.py").write_text(source + has_lock * "LOCK = threading.Lock()")
    monkeypatch.syspath_prepend(tmp_path)
    library = import_module("my_library")
    try:
        first = make_reference(lambda: library.get_value())
        library.VALUE = 2
        edited = make_reference(lambda: library.get_value())
        assert load_plugin(edited)() == 2
        assert bool(list_untracked_inputs(first)) == has_lock
        assert has_lock or (first != edited and load_plugin(first)() == 1)
    finally:
        del sys.modules["my_library"]


@pytest.mark.parametrize(
    "source",
    [
        "def f(): return pd.read_csv(path)",
        "import os\ndef f(): return os.environ['A']",
        "g = pd.read_csv\ndef f(): return g(path)",
        "A = ['trees.txt']\ndef f(): return Booster(*A)",
        "def f():\n import my_lazy_library",
    ],
)
def test_outside_input_is_detected(source, tmp_path, monkeypatch):
    for name in ("trees.txt", "my_lazy_library.py"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert list_untracked_inputs(make_reference(execute_cell(source)["f"]))


def test_round_trip_through_workers_leaves_the_class_unchanged():
    namespace = execute_cell("A = 1\nclass B:\n def __call__(self): return A")
    for value in (1, 2):
        namespace["A"] = value
        with WorkerPool(2) as pool:
            (returned,) = pool.map(lambda cls, _: cls(), load_plugin(make_reference(namespace["B"])), [0])
        assert returned() == namespace["B"]()() == value


def test_edited_object_is_trained_again(market, trained):
    class Constant(Model):
        def fit(self, past, settings, seed):
            return values[0]

        def predict(self, state, samples, settings):
            return state / samples.scale

    values = np.zeros(1)
    for value, is_cached in [(0.01, False), (0.02, False), (0.02, True)]:
        values[0] = value
        trained.clear()
        result = run_walk_forward(market, Constant, 180, DiskCache(1))
        np.testing.assert_allclose(result.forecasts.returns[180:], value, rtol=1e-6)
        assert bool(trained) != is_cached


def test_estimator_forms_equal_the_file_plugin(market, tmp_path):
    (tmp_path / "mine.py").write_text("from sklearn.linear_model import Ridge\nmine = Ridge(alpha=50)")
    expected, *results = (
        run_walk_forward(market, predictor, 180, features="common").forecasts.returns
        for predictor in (f"{tmp_path / 'mine.py'}:mine", Ridge(50), partial(Ridge, 50), lambda: Ridge(50))
    )
    for result in results:
        np.testing.assert_array_equal(result, expected)


def test_function_of_bars_is_a_signal(market):
    result = run_walk_forward(market, lambda bars: bars.returns, 180)
    last_returns = np.diff(np.log(market.close), axis=0)[179:]
    assert np.corrcoef(result.forecasts.returns[180:].ravel(), last_returns.ravel())[0, 1] < -0.8  # Reversal.
    with pytest.raises(morrow.PluginError, match="outside ±5"):
        run_walk_forward(market, lambda bars: 50 + bars.returns, 180)
    with pytest.raises(morrow.PluginError, match="NaN or infinite on every bar"):
        run_walk_forward(market, lambda bars: np.nan * bars.returns, 180)


class Recurrent(nn.Module):
    """A module whose every kind of layer depends on the number of inputs or outputs."""

    def __init__(self, n_inputs, n_outputs):
        super().__init__()
        self.recurrence = nn.GRU(n_inputs, 3, batch_first=True, bidirectional=True)
        self.convolution = nn.Conv1d(n_inputs, 6, 2)
        self.head = nn.Linear(6, n_outputs)

    def forward(self, x):
        return self.head(self.recurrence(x)[0][:, -1] + self.convolution(x.mT).mean(-1))


def test_torch_instance_and_factory_equal_the_class(market):
    def build_module(n_inputs, n_outputs):
        return Recurrent(n_inputs, n_outputs)

    expected, *results = (
        run_walk_forward(market, predictor, 220, features="common").forecasts.returns[220:]
        for predictor in (Recurrent, build_module, Recurrent(2, 1))
    )
    assert expected.std() > 0
    for result in results:
        np.testing.assert_array_equal(result, expected)


def test_copy_of_torch_instance_keeps_only_frozen_weights():
    encoder = nn.TransformerEncoderLayer(4, 1, 4, batch_first=True)
    frozen = nn.Linear(4, 4).requires_grad_(False)
    prototype = nn.Sequential(nn.LazyLinear(4), encoder, frozen, nn.Flatten(), nn.Linear(1, 1))
    with torch.no_grad():
        module = copy_module_instance(prototype, torch.zeros(2, 5, 3), 6)
    assert module(torch.zeros(2, 5, 3)).shape == (2, 6)
    assert torch.equal(module[2].weight, frozen.weight)
    assert not torch.equal(module[1].self_attn.in_proj_weight, encoder.self_attn.in_proj_weight)


def test_objects_are_named():
    predictors = [
        Ridge(1),
        Ridge(2),
        Ridge(1),
        "ridge,gbm",
        {"mine-pso": Ridge, "ridge-swarm": ParticleSwarm},
    ]
    specs = list_predictors(build_settings({"predictor": predictors}))
    assert " ".join(spec.name for spec in specs) == "Ridge Ridge_2 ridge gbm mine-pso ridge-swarm naive"
    assert (load_plugin(specs[1].model).alpha, load_plugin(specs[5].tuner)) == (2, ParticleSwarm)


@pytest.mark.parametrize(
    ("predictor", "message"),
    [
        (3, "a class, an instance or a function"),
        ({"my model": Ridge}, "letters, digits"),
        ({"mine-msoaa": Ridge}, "no tuner 'msoaa'"),
        (ParticleSwarm, "a tuner needs a model"),
        (nn.Linear(3, 4), r"maps \(3, \d+, 13\) to \(3, \d+, 4\)"),
        (partial(lambda bars, lock: 0, lock=threading.Lock()), "cannot be sent to workers.*jobs=1"),
    ],
)
def test_invalid_object_is_reported(predictor, message, prices):
    with pytest.raises(morrow.UserError, match=message):
        morrow.walkforward(data=prices, predictor=predictor, quiet=True)


def test_error_names_the_function_and_the_line(market):
    function = execute_cell("def my_factor(bars):\n return 1 / 0")["my_factor"]
    with pytest.raises(morrow.PluginError, match="my_factor, line 3: ZeroDivisionError"):
        run_walk_forward(market, "ridge", 180, add_inputs=function, features="common")


class Rotation:
    """A strategy with state: it holds the next stock at each call."""

    call_count = 0

    def __call__(self, now):
        self.call_count += 1
        return {now.symbols[self.call_count % len(now.symbols)]: 0.5}


def test_run_with_objects_ignores_jobs_and_is_saved_as_text(prices, tmp_path, empty_cache):
    from strategies.backtrader_adapter.library import bt

    class BuyOnce(bt.Strategy):
        def next(self):
            if not self.position:
                self.buy(size=1)

    rotation = Rotation()
    settings = SHORT_TEST | {"data": prices}
    settings |= {"predictor": Ridge(50), "add_inputs": lambda bars: -bars.returns}
    settings["strategy"] = [rotation, BuyOnce]
    serial = morrow.backtest(jobs=1, no_cache=True, **settings)
    parallel = morrow.backtest(jobs=2, **settings)
    write_results(parallel, tmp_path / "run", pages=())
    for table in ("forecasts", "trades"):
        pd.testing.assert_frame_equal(getattr(parallel, table), getattr(serial, table))
    assert set(serial.trades["strategy"]) == {"Rotation", "BuyOnce", "equal-weight"}
    assert rotation.call_count == 0
    assert parallel.feeds()

    for file in [*empty_cache.iterdir(), *(tmp_path / "run/models").iterdir()]:
        with np.load(file, allow_pickle=False) as arrays:
            assert dict(arrays)
    loaded = morrow.load_run(tmp_path / "run")
    assert loaded.predictors == ["Ridge", "naive"]
    assert loaded.figures
    result = run_cli("orders", tmp_path / "run")
    assert result.code == 2
    assert "Ridge was given as a Python object" in result.err

    # The remedy in that message works, and does not count as an edit of the settings.
    (tmp_path / "mine.py").write_text(
        "from sklearn import linear_model\nRidge = linear_model.Ridge(50)\n"
        "globals()['lambda'] = lambda bars: -bars.returns"
    )
    settings_file = tmp_path / "run/settings.toml"
    text = settings_file.read_text("utf-8")
    for reference in (*loaded.settings.predictor, *loaded.settings.add_inputs):
        text = text.replace(reference.partition(":")[0], "../mine.py")
    settings_file.write_text(text, "utf-8")
    assert run_cli("forecast", tmp_path / "run").code == 0
