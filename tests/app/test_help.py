import re

import pytest

from morrow.cli.options import SECTION_TITLES
from morrow.settings import Settings, format_option_name
from tests.app.cli_runner import ROOT, run_cli, run_python

OPTIONS = [format_option_name(name) for name in Settings.model_fields]


@pytest.mark.parametrize("arguments", ["list", "--help", "backtest --help"])
def test_help_and_list_import_no_heavy_libraries(arguments):
    result = run_python("-X", "importtime", "-m", "morrow", *arguments.split())
    imported = {line.rpartition("|")[2].strip() for line in result.err.splitlines()}
    assert result.code == 0
    assert "typer" in imported
    assert not imported & {"torch", "quantstats", "pandas", "cvxpy"}


def test_help_lists_featured_options_first_and_each_option_once():
    page = re.sub(r"\x1b\[[\d;]*m", "", run_cli("backtest", "--help").out)
    sections = {
        section.partition(" ─")[0]: re.findall(r"(?m)^│ (--[\w-]+)", section)
        for section in re.split("[╭┌]─ ", page)[1:]
    }
    featured_options = next(iter(sections.values()))
    assert {"--data", "--tickers", "--predictor", "--budget", "--out"} <= set(featured_options)
    assert len(featured_options) <= 10
    assert "--borrow-bps" in sections["Costs and fills"] and "--decimal" not in sections["Data"]
    assert set(SECTION_TITLES.values()) <= set(sections)
    listed_options = [option for options in sections.values() for option in options]
    assert sorted(listed_options) == sorted([*OPTIONS, "--config", "--json", "--help"])


@pytest.mark.parametrize("name", ["forecast", "orders"])
def test_live_command_help_shows_inherited_defaults(name):
    words = " ".join(re.sub(r"\x1b\[[\d;]*m|│", "", run_cli(name, "--help").out).split())
    assert "may be repeated. Default: as in the run." in words
    assert "built-in sample" not in words


@pytest.mark.parametrize("name", ["forecast", "orders", "live"])
def test_daily_command_help_lists_only_common_options(name):
    page = re.sub(r"\x1b\[[\d;]*m", "", run_cli(name, "--help").out)
    listed_options = set(re.findall(r"(?m)^│ (--[\w-]+)", page))
    assert {"--data", "--tickers", "--end", "--splits", "--predictor", "--json"} <= listed_options
    assert len(listed_options) <= 15
    assert not listed_options & {"--decimal", "--exog-delay", "--cluster"}
    assert "morrow backtest --help" in " ".join(page.split())


@pytest.mark.parametrize(
    ("name", "handler"), [("forecast", "show_forecast"), ("orders", "show_orders"), ("live", "show_account")]
)
def test_daily_command_passes_unlisted_options_to_its_handler(name, handler, monkeypatch):
    received_options = {}

    def record_options(run, options=None, *arguments, **keyword_options):
        received_options.update(options or keyword_options)
        return {}

    monkeypatch.setattr(f"morrow.cli.commands.{name}.{handler}", record_options)
    assert run_cli(name, "run", "--decimal", "comma", "--no-cache").code == 0
    assert received_options.items() >= {"decimal": "comma", "no_cache": True}.items()


def test_reference_lists_every_option():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    assert [name for name in OPTIONS if f"`{name}`" not in reference] == []
