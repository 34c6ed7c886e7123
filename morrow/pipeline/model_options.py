"""Validates `--set`, `--drop-inputs` and `--add-inputs` against a run's models, before training."""

from collections.abc import Sequence

from datafeeds.common.errors import SettingsError
from datafeeds.market import Market
from morrow.settings import Settings, format_suggestion
from morrow.settings.catalogue import PredictorSpec
from morrow.settings.plugins import get_short_name, is_plugin
from predictors.inputs.name_matching import is_feature_listed, list_droppable_features
from predictors.inputs.names import EXOG, WINDOW_FEATURES
from predictors.model import Model
from predictors.registry import ENSEMBLE
from predictors.tuning.overrides import is_override_applicable, list_settable_names


def check_model_options(settings: Settings, predictors: Sequence[PredictorSpec], market: Market) -> None:
    """Raise `SettingsError` if `settings` overrides an unknown hyperparameter or names an invalid feature.

    The options are checked against the models of `predictors` and the exogenous series of `market`.
    """
    if not (settings.set or settings.drop_inputs or settings.add_inputs):
        return
    for name in settings.add_inputs:
        if not is_plugin(name):
            _check_feature_exists(
                "--add-inputs",
                name,
                list(WINDOW_FEATURES),
                "`morrow list` shows them. Give your own as file.py:function",
            )
    models = {
        get_short_name(predictor.model): predictor.build_model(settings)
        for predictor in predictors
        if predictor.model != ENSEMBLE
    }
    for entry in settings.set:
        _check_override_applies(entry, models)
    known_features = [
        *list_droppable_features(market.exog),
        *(name for model in models.values() for name in model.own_inputs),
    ]
    for name in settings.drop_inputs:
        _check_feature_exists(
            "--drop-inputs", name, known_features, "A run's importance.csv names the inputs and factors"
        )
    for name, model in models.items():
        _check_remaining_features(name, model, settings.drop_inputs)


def _check_feature_exists(option: str, name: str, known_features: list[str], hint: str) -> None:
    """Raise `SettingsError`, quoting `option` and `hint`, unless `name` is in `known_features`."""
    if name not in known_features:
        raise SettingsError(
            f"{option} names {name}, and there is no such input."
            f"{format_suggestion(name, known_features)} {hint}."
        )


def _check_override_applies(entry: str, models: dict[str, Model]) -> None:
    """Raise `SettingsError` unless the `--set` `entry` names a hyperparameter of one of `models`."""
    if not any(is_override_applicable(model, name, entry) for name, model in models.items()):
        names_by_model = {
            name: list_settable_names(model) for name, model in models.items() if list_settable_names(model)
        }
        known_names = [name for names in names_by_model.values() for name in names]
        hint = format_suggestion(entry.partition("=")[0], known_names)
        listing = "".join(
            f" {name} has {', '.join(hyperparameters)}." for name, hyperparameters in names_by_model.items()
        )
        raise SettingsError(f"--set {entry} names no setting of this run's models.{hint}{listing}")


def _check_remaining_features(name: str, model: Model, dropped: Sequence[str]) -> None:
    """Raise `SettingsError` if `dropped` removes a required feature, or every per-asset feature."""
    if model.has_fixed_features or not dropped:
        return
    if required := [feature for feature in model.required_features if is_feature_listed(feature, dropped)]:
        raise SettingsError(
            f"{name} cannot do without the input {required[0]}. Take it out of --drop-inputs."
        )
    if all(is_feature_listed(feature, dropped) for feature in model.feature_names if feature != EXOG):
        raise SettingsError(
            f"--drop-inputs leaves {name} no input of a stock's own. Keep one, such as close."
        )
