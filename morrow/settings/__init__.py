"""Every setting, defined once for the command line, the TOML file and the Python API."""

import difflib
from collections.abc import Callable, Mapping
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator

from datafeeds.common.errors import SettingsError
from datafeeds.common.options import NameList, Options
from datafeeds.settings import DataSettings, Sources
from morrow.settings.plugin_objects import ObjectReference, convert_plugin_list
from predictors.settings import ModelSettings
from strategies.settings import TradingSettings

DEFAULT_CACHE_GB = 5.0
PLUGIN_FIELDS = ("predictor", "members", "strategy", "add_inputs")


def _convert_date_to_string(value: Any) -> Any:
    """Return `value` in ISO format if it is a date or a datetime, and otherwise unchanged."""
    return value.isoformat() if isinstance(value, date) else value


class WalkForwardSettings(Options):
    """The predictors to test, the walk-forward schedule, and the seeds."""

    predictor: NameList = ()
    """The predictors to test: a model (ridge), a model with a tuner (fastrnn-sho), all, or your own as
    file.py:Name. `morrow list` shows the names. Default: birnn-msoa."""
    forecasts: Sources = ()
    """A file of forecasts or scores made outside Morrow, with the columns date,symbol,forecast_return. Repeat
    the option to compare several files."""
    test_start: Annotated[str | None, BeforeValidator(_convert_date_to_string)] = None
    """The date on which the test begins, as YYYY-MM-DD. By default the last 30% of the bars are the test."""
    refit_every: int = Field(252, ge=1, le=10**9)
    """The number of bars between refits. In a broad universe, networks are also updated every 21 bars."""
    retune_every: int = Field(756, ge=1, le=10**9)
    """The number of bars after which a tuner searches for hyperparameters again, at the next refit."""
    members: NameList = ("ridge", "gbm", "birnn")
    """The predictors that `ensemble` blends."""
    ablate: bool = False
    """Also test each tuned model without tuning and with a random search, to see if its tuner helps."""
    seed: int = Field(0, ge=0, lt=2**31)
    """The seed of every random choice."""
    seeds: int = Field(1, ge=1, le=100)
    """Run each predictor with this many seeds. Tests and tables pool them, and show how much they vary."""
    tries: int = Field(0, ge=0, le=10**9)
    """The number of variants that you tried before this run. The more there were, the stronger the evidence
    that the verdict asks for."""


class RuntimeSettings(Options):
    """Output, parallelism and cache settings. They change no result, so settings.toml omits them."""

    out: Path | None = None
    """A new or empty directory for the results. Default: runs/<time>-<predictor>."""
    jobs: int | None = Field(None, ge=1, le=1024)
    """The number of worker processes. Default: one for each core."""
    cluster: str | None = None
    """The address of a Dask scheduler to train on, such as tcp://host:8786."""
    no_cache: bool = False
    """Neither read nor write the cache."""
    cache_gb: float = Field(DEFAULT_CACHE_GB, ge=0.001, le=1e6)
    """The cache's size limit in GB. Above it, the least recently used entries are deleted."""
    quiet: bool = False
    """Show no progress."""


class Settings(RuntimeSettings, TradingSettings, DataSettings, ModelSettings, WalkForwardSettings):
    """All the settings of a run, in one flat namespace."""

    @field_validator(*PLUGIN_FIELDS, mode="wrap")
    @classmethod
    def _convert_plugins(cls, value: Any, _: Callable[[Any], Any]) -> tuple[str, ...]:
        """Return the names in `value`. This replaces the field's validation, which would drop the objects."""
        return convert_plugin_list(value)

    @model_validator(mode="after")
    def _check_objects_reach_workers(self) -> Self:
        """Raise `ValueError` if an object cannot be pickled and the run may use other processes."""
        for name in (name for field in PLUGIN_FIELDS for name in getattr(self, field)):
            if (
                isinstance(name, ObjectReference)
                and name.plugin.copy_error
                and (self.jobs != 1 or self.cluster)
            ):
                raise ValueError(
                    f"{name.rpartition(':')[2]} cannot be sent to workers, since {name.plugin.copy_error}. "
                    "Create that value inside the function that uses it, or give jobs=1"
                )
        return self


class SimulationSettings(Options):
    """The settings of `morrow simulate`."""

    signal: Literal["none", "linear", "volume", "wave", "magnitude", "product"] = "linear"
    """The pattern to plant in the returns. With linear, the next return depends on the last five. With
    volume, it depends on the last return and the last volume together. With wave, magnitude and product,
    it is a sine of the last return, its size, or the product of the last two. With none, it is pure noise."""
    stocks: int = Field(20, ge=1, le=5000)
    """The number of stocks, up to 5,000."""
    days: int = Field(3000, ge=2, le=8000)
    """The number of trading days, up to 8,000."""
    seed: int = Field(0, ge=0, lt=2**31)
    """The seed of every random choice."""
    strength: float = Field(0.2, ge=0, le=0.5)
    """Roughly how well the best possible forecast correlates with the next return."""
    overnight: bool = False
    """Put the pattern into the move between the close and the next open, which no order can earn."""


def format_option_name(field: str) -> str:
    """Return the command-line option for the settings `field`, such as "--test-start" for test_start."""
    return f"--{field.replace('_', '-')}"


def validate_settings[Group: Options](
    settings_class: type[Group], values: Mapping[str, Any], message_prefix: str = ""
) -> Group:
    """Construct `settings_class` from `values`.

    Raises:
        SettingsError: With `message_prefix` followed by one sentence for each invalid value.
    """
    try:
        return settings_class(**values)
    except ValidationError as error:
        messages = dict.fromkeys(
            _format_validation_error(details, settings_class) for details in error.errors()
        )
        raise SettingsError(message_prefix + " ".join(messages)) from None


def _format_validation_error(details: Mapping[str, Any], settings_class: type[Options]) -> str:
    """Convert the `details` of one pydantic error into a sentence that names the option."""
    reason = details["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    if not details["loc"]:
        return f"{reason}."
    field = str(details["loc"][0])
    if details["type"] == "extra_forbidden":
        return f"There is no setting {field!r}.{format_suggestion(field, settings_class.model_fields)}"
    return f"{format_option_name(field)} cannot be {details['input']!r:.60}: {reason}."


def format_suggestion(name: str, known_names: Mapping[str, Any] | list[str]) -> str:
    """Return " Did you mean X?" for the closest match to `name` in `known_names`, or "" if none is close."""
    matches = difflib.get_close_matches(name, list(known_names), n=1)
    return f" Did you mean {matches[0]}?" if matches else ""
