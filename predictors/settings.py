"""The options that determine what a model learns."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from datafeeds.common.options import NameList, Options, split_commas

MIN_TRAINING_BARS = 60


def _parse_horizons(value: Any) -> Any:
    """Split `value`, an integer or a comma-separated list, into items."""
    return split_commas([value] if isinstance(value, int) else value)


def _parse_assignments(value: Any) -> Any:
    """Normalize `value`, a string, a sequence or a mapping, to a tuple of `NAME=VALUE` strings."""
    if isinstance(value, Mapping):
        value = [
            f"{name}={item if isinstance(item, str) else json.dumps(item, default=float)}"
            for name, item in value.items()
        ]
    if not isinstance(value, str | list | tuple):
        return value
    items = [value] if isinstance(value, str) else value
    entries = [entry.strip() for item in items for entry in re.split(r",(?=\s*[\w.-]+\s*=)", str(item))]
    if not all(re.fullmatch(r"[\w.-]+\s*=\s*\S.*", entry) for entry in entries):
        raise ValueError("write NAME=VALUE, such as hidden=128")
    return tuple(re.sub(r"\s*=\s*", "=", entry, count=1) for entry in entries)


Horizons = Annotated[
    tuple[Annotated[int, Field(ge=1, le=1000)], ...],
    BeforeValidator(_parse_horizons),
    AfterValidator(lambda bars: tuple(sorted(set(bars)))),
]


class ModelSettings(Options):
    """Options for features, hyperparameter search and training."""

    budget: Literal["quick", "standard", "paper"] = "standard"
    """How much work goes into tuning and training: quick, standard or paper. The last uses the papers' own
    sizes, and can take hours."""
    population: int | None = Field(None, ge=2, le=10_000)
    """The number of candidates in each generation of a hyperparameter search. By default --budget sets it."""
    generations: int | None = Field(None, ge=1, le=100_000)
    """The number of generations in a search. By default --budget sets it."""
    epochs: int | None = Field(None, ge=1, le=100_000)
    """The most passes that a network makes over its training data. By default --budget sets it."""
    networks: int | None = Field(None, ge=1, le=100)
    """The number of networks that are trained and then averaged. By default --budget sets it."""
    set: Annotated[tuple[str, ...], BeforeValidator(_parse_assignments)] = ()
    """Fix one of a model's hyperparameters, as in hidden=128 or window=20. A tuner still searches the
    others. The option may be repeated."""
    per_stock: bool = False
    """Train a separate model for each stock, as the papers do, instead of one model for all."""
    horizons: Horizons = Field("1,5,20", validate_default=True, min_length=1, max_length=10)
    """The holding periods, in bars, for which tradable returns are forecast."""
    features: Literal["full", "paper", "common"] = "full"
    """The inputs that models read. With paper, each family reads those of its paper. With full, it also reads
    Morrow's factors. With common, all families read the same few inputs."""
    drop_inputs: NameList = ()
    """The inputs and factors to leave out, named as in a run's importance.csv."""
    add_inputs: NameList = ()
    """Further inputs for every model: names from `morrow list`, or your own as file.py:function."""
    train_window: int | None = Field(None, ge=MIN_TRAINING_BARS, le=10**9)
    """Train on this many of the latest bars only. By default models learn from all earlier bars."""
    protocol: Literal["default", "paper"] = "default"
    """With default, models learn returns. With paper, they learn scaled prices, as the papers do."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where networks train: cpu, cuda or auto. With auto, a GPU is used only at the paper budget."""
