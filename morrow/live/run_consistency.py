"""Checks that a run's settings describe its results. Older runs have no checksum of their settings."""

from datafeeds.common.errors import RunDirectoryError
from morrow.results.tables import Results
from morrow.settings.catalogue import list_predictors
from morrow.settings.external_forecasts import is_external
from morrow.settings.plugins import get_short_name
from strategies.registry import EQUAL_WEIGHT


def check_settings_match_results(run: Results) -> None:
    """Raise `RunDirectoryError` if `run` is set to other predictors, strategies or horizons than it has."""
    settings = run.settings
    comparisons = {
        "predictors": (
            {spec.name for spec in list_predictors(settings)},
            {name for name in run.predictors if not is_external(name)},
        )
    }
    if run.backtest_keys:
        comparisons["strategies"] = (
            {EQUAL_WEIGHT, *(get_short_name(name).lower() for name in settings.strategy)},
            {EQUAL_WEIGHT, *(strategy.lower() for _, strategy in run.backtest_keys)},
        )
    if columns := list(run.forecasts.filter(regex=r"^tradable_\d+$")):
        comparisons["horizons"] = (
            set(map(str, settings.horizons)),
            {column.removeprefix("tradable_") for column in columns},
        )
    for kind, (configured, stored) in comparisons.items():
        # An omitted strategy or horizon is harmless, but any predictor of the run can be selected.
        if not configured <= stored or (kind == "predictors" and configured != stored):
            raise RunDirectoryError(
                f"The settings.toml of the run {run.path} was edited: it has the {kind} "
                f"{', '.join(sorted(configured))}, but the results are those of {', '.join(sorted(stored))}. "
                "Undo the edit, or start a new run with --config and that file."
            )
