import pytest

from datafeeds.common.cache import NullCache
from datafeeds.load import load_market
from datafeeds.settings import DataSettings


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="ACME.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write_content


@pytest.fixture
def load_content(write_file):
    """A function that writes `content` to a file and loads it as a market."""
    return lambda content, **settings: load_market(
        DataSettings(data=write_file(content), **settings), NullCache()
    )
