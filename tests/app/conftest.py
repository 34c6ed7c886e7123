import pytest

from tests.markets import make_random_market, write_prices


@pytest.fixture(scope="session")
def market():
    return make_random_market(5, 260, seed=3, reversal=0.4)


@pytest.fixture(scope="session")
def prices(market, tmp_path_factory):
    return write_prices(market, tmp_path_factory.mktemp("données") / "my prices")


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("MORROW_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def trained(monkeypatch):
    """The fold numbers of the training tasks run in this process, excluding the naive forecast's."""
    from morrow.pipeline.walk_forward.tasks import TrainingTask

    folds, original_run = [], TrainingTask.run

    def record_task(task, table):
        folds.extend([task.fold.number] if task.feature_names else [])
        return original_run(task, table)

    monkeypatch.setattr(TrainingTask, "run", record_task)
    return folds
