"""Resolution of user-supplied names to models, tuners and strategies."""

import pkgutil
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from datafeeds.common.errors import PluginError, SettingsError, report_plugin_errors
from morrow.settings import Settings, format_suggestion
from morrow.settings.external_forecasts import is_external
from morrow.settings.plugin_objects import attach_object, is_object_missing, is_object_reference
from morrow.settings.plugins import (
    get_short_name,
    hash_plugin_source,
    is_plugin,
    list_untracked_inputs,
    load_plugin,
)
from predictors.registry import ALL_PREDICTORS, ENSEMBLE, EXTRAS, MODELS, NAIVE, UNTUNABLE
from strategies.registry import STRATEGIES
from tuners.registry import TUNERS

if TYPE_CHECKING:
    from predictors.model import Model

DEFAULT_PREDICTOR = "birnn-msoa"
RANDOM_SEARCH = "nas"
Registry = Mapping[str, tuple[str, str]]


@dataclass(frozen=True)
class PredictorSpec:
    """A model and its tuner, each a registry name or a plug-in reference, imported only when built."""

    model: str
    tuner: str | None = None

    @property
    def name(self) -> str:
        """The display name, as MODEL or MODEL-TUNER, without plug-in paths."""
        return "-".join(get_short_name(part) for part in (self.model, self.tuner) if part)

    @property
    def plugins(self) -> list[str]:
        """The plug-in references among the model and the tuner."""
        return [part for part in (self.model, self.tuner) if part and is_plugin(part)]

    def compute_cache_identity(self, settings: Settings) -> list[str]:
        """Return the name and the source hashes of all plug-ins used, including `settings.add_inputs`."""
        return [self.name, *map(hash_plugin_source, self._list_all_plugins(settings))]

    def list_untracked_inputs(self, settings: Settings) -> list[str]:
        """Describe the plug-ins' dependencies that `compute_cache_identity` omits under `settings`."""
        return [
            entry
            for reference in self._list_all_plugins(settings)
            for entry in list_untracked_inputs(reference)
        ]

    def _list_all_plugins(self, settings: Settings) -> list[str]:
        """Return the model's and the tuner's plug-ins, and those in `settings.add_inputs`."""
        return [] if self.model == NAIVE else [*self.plugins, *filter(is_plugin, settings.add_inputs)]

    def build_model(self, settings: Settings) -> Model:
        """Import the model and its tuner, instantiate the model with `settings`, and validate it."""
        from predictors.adapters.dispatch import to_model_class
        from predictors.checks import check_model
        from predictors.settings import ModelSettings
        from predictors.tuning.overrides import apply_hyperparameter_overrides

        values = {name: getattr(settings, name) for name in ModelSettings.model_fields}
        values["add_inputs"] = tuple(map(get_short_name, settings.add_inputs))
        model_settings, name = ModelSettings(**values), get_short_name(self.model)
        tuner_class = load_tuner(self.tuner) if self.tuner else None
        with report_plugin_errors():
            model = to_model_class(name, load_reference(self.model, MODELS))(model_settings, tuner_class)
            if not model.has_fixed_features:
                plugin_features = {
                    get_short_name(reference): _load_feature_function(reference)
                    for reference in settings.add_inputs
                    if is_plugin(reference)
                }
                model.own_inputs = {**model.own_inputs, **plugin_features}
            apply_hyperparameter_overrides(model, name)
            check_model(model)
        return model


def list_predictors(settings: Settings) -> list[PredictorSpec]:
    """Return the predictors in `settings`, then their ablations, the ensemble's members and `naive`."""
    specs = parse_predictors(settings.predictor)
    if settings.ablate:
        specs += [
            replace(spec, tuner=tuner) for spec in specs if spec.tuner for tuner in (None, RANDOM_SEARCH)
        ]
    if PredictorSpec(ENSEMBLE) in specs:
        members = parse_predictors(settings.members)
        if not members or PredictorSpec(ENSEMBLE) in members:
            raise SettingsError("--members must name the predictors to blend, and not `ensemble` itself.")
        specs += members
    naive = PredictorSpec(NAIVE)
    return [*(spec for spec in dict.fromkeys(specs) if spec != naive), naive]


def resolve_predictors(settings: Settings) -> list[PredictorSpec]:
    """Validate and return the predictors of `settings`, in the order of `list_predictors`.

    Plug-ins are built once here, so that a broken one fails before any training. A saved run's objects fail
    only when they are needed.
    """
    specs = list_predictors(settings)
    _check_unique_names(list(map(get_short_name, settings.add_inputs)), "input")
    _check_unique_names([spec.name for spec in specs], "predictor")
    if reserved_names := [spec.name for spec in specs if is_external(spec.name)]:
        raise SettingsError(
            f"{reserved_names[0]} is reserved for external forecasts. Rename your own predictor."
        )
    for predictor in specs:
        if not is_model_installed(predictor.model):
            raise SettingsError(describe_missing_extra(predictor.model))
        if predictor.plugins and not any(map(is_object_missing, predictor.plugins)):
            predictor.build_model(settings)
    return specs


def is_model_installed(model: str) -> bool:
    """Return whether the optional library of `model`, if it has one, can be imported."""
    return model not in EXTRAS or find_spec(EXTRAS[model]) is not None


def describe_missing_extra(model: str) -> str:
    """Return the sentence that says how to install the optional library of `model`."""
    return (
        f"The model {model} needs {EXTRAS[model]}, which is not installed. In Morrow's directory, run "
        f'pip install ".[{model}]", which needs a C++ compiler.'
    )


def parse_predictors(names: tuple[str, ...]) -> list[PredictorSpec]:
    """Parse `names` such as "ridge" or "birnn-msoa", expanding "all". Raise `SettingsError` if unknown."""
    return [
        _parse_predictor(expanded_name)
        for name in names
        for expanded_name in (ALL_PREDICTORS if name.lower() == "all" else [name])
    ]


def resolve_strategies(names: tuple[str, ...]) -> dict[str, str]:
    """Return a mapping from display name to reference for the strategies in `names`.

    Plug-ins are loaded once here, so that a broken one fails before any training.
    """
    references = list(dict.fromkeys(name if is_plugin(name) else name.lower() for name in names))
    for reference in references:
        if not is_plugin(reference):
            _check_registered(reference, STRATEGIES, "strategy")
        elif not is_object_missing(reference):
            from strategies.rebalancing.plugins import check_strategy

            check_strategy(get_short_name(reference), load_plugin(reference))
    _check_unique_names([get_short_name(reference) for reference in references], "strategy")
    return {get_short_name(reference): reference for reference in references}


def load_reference(reference: str, registry: Registry) -> Any:
    """Import the object that `reference` names: a plug-in, or a key of `registry`."""
    return load_plugin(reference) if is_plugin(reference) else pkgutil.resolve_name(registry[reference][0])


def load_tuner(reference: str) -> Any:
    """Return the tuner class that `reference` names: a plug-in, or a key of the registry."""
    from tuners.base import Tuner

    if not is_plugin(reference):
        _check_registered(reference, TUNERS, "tuner")
    return _load_subclass(reference, TUNERS, Tuner)


def _load_feature_function(reference: str) -> Any:
    """Load the `--add-inputs` plug-in `reference`, and instantiate it if it is a class without arguments."""
    plugin = load_plugin(reference)
    with suppress(TypeError):  # `check_model` reports a class that needs arguments.
        return plugin() if isinstance(plugin, type) else plugin
    return None


def _parse_predictor(name: str) -> PredictorSpec:
    """Parse `name` as MODEL or MODEL-TUNER."""
    for model, tuner in _iter_name_splits(name):
        if (model in MODELS or model == ENSEMBLE or is_plugin(model)) and (
            tuner is None or tuner in TUNERS or is_plugin(tuner)
        ):
            if tuner and model in UNTUNABLE:
                raise SettingsError(f"{model} has nothing to tune. Write --predictor {model}.")
            return PredictorSpec(attach_object(model, name), tuner and attach_object(tuner, name))
    if is_object_reference(model := name.partition("-")[0]):
        _check_registered(name.removeprefix(f"{model}-"), TUNERS, "tuner")
    known_names = [*MODELS, ENSEMBLE, *(f"{model}-{tuner}" for model in MODELS for tuner in TUNERS)]
    raise SettingsError(
        f"There is no predictor {name!r}.{format_suggestion(name.lower(), known_names)} "
        "Write MODEL, MODEL-TUNER or file.py:Name; `morrow list` shows the names."
    )


def _iter_name_splits(name: str) -> Iterator[tuple[str, str | None]]:
    """Yield every (model, tuner) split of `name`. Model names and paths may contain dashes too."""
    for dash in reversed(list(re.finditer("-", name))):
        model, tuner = name[: dash.start()], name[dash.end() :]
        yield _normalize_case(model), _normalize_case(tuner)
    yield _normalize_case(name), None


def _normalize_case(name: str) -> str:
    """Return `name` in lower case, unless it is a plug-in reference."""
    return name if is_plugin(name) else name.lower()


def _load_subclass(reference: str, registry: Registry, base: type) -> Any:
    """Load `reference`, and check that it is a subclass of `base`."""
    loaded = load_reference(reference, registry)
    if not (isinstance(loaded, type) and issubclass(loaded, base)):
        raise PluginError(f"{reference} must be a subclass of {base.__module__}.{base.__name__}.")
    return loaded


def _check_registered(name: str, registry: Registry, kind: str) -> None:
    """Raise `SettingsError` if `name` is not in `registry`."""
    if name not in registry:
        raise SettingsError(
            f"There is no {kind} {name!r}.{format_suggestion(name, registry)} `morrow list` shows them."
        )


def _check_unique_names(names: list[str], kind: str) -> None:
    """Raise `SettingsError` if `names` has a duplicate."""
    for name in names:
        if names.count(name) > 1:
            raise SettingsError(f"More than one {kind} is called {name}. Rename your own.")
