import gc

import pytest
from xdist.scheduler import LoadFileScheduling

SHARED_FIXTURE_DIRECTORY = "tests/report/"


class SharedFixtureScheduling(LoadFileScheduling):
    """Sends each file to one worker, and likewise `SHARED_FIXTURE_DIRECTORY`, which shares saved runs."""

    def _split_scope(self, nodeid):
        is_shared = nodeid.startswith(SHARED_FIXTURE_DIRECTORY)
        return SHARED_FIXTURE_DIRECTORY if is_shared else super()._split_scope(nodeid)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    return SharedFixtureScheduling(config, log) if config.getvalue("dist") == "loadfile" else None


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from scanning the objects that the test modules import."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """No test reads or writes the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MORROW_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def single_default_job(request, monkeypatch):
    """A quick test starts worker processes, which take seconds to import, only if it sets `jobs`."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")


@pytest.fixture(scope="module")
def without_pages():
    """Save runs without their report and tear sheets, in a module that reads neither."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("morrow.run._render_with_fallback", lambda *_: ())
        yield
