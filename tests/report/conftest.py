import pytest

from tests.report.saved_runs import RUN_BUILDERS, RunFiles, create_saved_run


@pytest.fixture(scope="session")
def get_saved_run(tmp_path_factory):
    """Return a function that gives the saved run of a name in `RUN_BUILDERS` or of "cash", computed once."""
    return lambda name: create_saved_run(name, tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module", params=RUN_BUILDERS)
def run(request, get_saved_run):
    return get_saved_run(request.param)


@pytest.fixture(scope="module")
def run_files(run):
    return RunFiles(run.path)
