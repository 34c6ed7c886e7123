"""Generates command-line options from the settings models, so that each option is declared once."""

import inspect
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from datafeeds.common.errors import SettingsError
from datafeeds.common.options import Options
from datafeeds.settings import DataSettings
from morrow.settings import RuntimeSettings, WalkForwardSettings, format_option_name
from predictors.settings import ModelSettings
from strategies.settings import TradingSettings

SETTINGS_GROUPS = (WalkForwardSettings, ModelSettings, DataSettings, TradingSettings, RuntimeSettings)
SECTION_TITLES = {
    "predictor": "Predictors and the test period",
    "budget": "Training",
    "data": "Data",
    "columns": "Files that need explaining",
    "strategy": "Strategies",
    "max_holdings": "Limits on positions",
    "cash": "Costs and fills",
    "out": "Workers and the cache",
}
"""Maps the first setting of each `--help` section to the section's title."""
Command = Callable[..., Any]


def add_options(
    *groups: type[Options],
    featured: Sequence[str] = (),
    excluded: Collection[str] = (),
    inherited: Collection[str] = (),
    lists_only_featured: bool = False,
) -> Callable[[Command], Command]:
    """Return a decorator that adds one option per settings field to a Typer command.

    The command's `**options` receives only the options that the user gave, as unvalidated text.

    Args:
        groups: The settings models whose fields become options.
        featured: Fields that `--help` lists first, outside the titled sections.
        excluded: Fields that get no option.
        inherited: Fields whose default comes from a finished run; their help text says so.
        lists_only_featured: Whether `--help` omits the fields not in `featured`. They are still accepted.
    """

    def decorate_command(command: Command) -> Command:
        """Return a wrapper of `command` whose signature also has one option per settings field."""
        declared_parameters = [
            parameter
            for parameter in inspect.signature(command).parameters.values()
            if parameter.kind != parameter.VAR_KEYWORD
        ]
        parameters = {
            name: _build_parameter(
                name,
                field,
                panel=None if name in featured else title,
                is_inherited=name in inherited,
                is_hidden=lists_only_featured and name not in featured,
            )
            for title, name, field in iter_section_fields(groups)
            if name not in excluded
        }
        added_parameters = [parameters[name] for name in dict.fromkeys([*featured, *parameters])]

        def invoke_command(**values: Any) -> Any:
            """Call `command` without the omitted options; raise `SettingsError` if a value is `[""]`."""
            omitted_names = {
                parameter.name for parameter in added_parameters if values[parameter.name] in (None, [])
            }
            if empty_names := [name for name, value in values.items() if value == [""]]:
                raise SettingsError(
                    f"{format_option_name(empty_names[0])} is empty. Give it a value, or leave it out."
                )
            return command(**{name: value for name, value in values.items() if name not in omitted_names})

        signature = inspect.Signature([*declared_parameters, *added_parameters])
        invoke_command.__signature__ = signature  # type: ignore[attr-defined]
        invoke_command.__name__, invoke_command.__doc__ = command.__name__, command.__doc__
        return invoke_command

    return decorate_command


def iter_section_fields(groups: Sequence[type[Options]]) -> Iterator[tuple[str | None, str, FieldInfo]]:
    """Yield (section title, field name, field) for every field of the settings models in `groups`."""
    title = None
    for group in groups:
        for name, field in group.model_fields.items():
            title = SECTION_TITLES.get(name, title)
            yield title, name, field


def format_help_text(field: FieldInfo, is_inherited: bool) -> str:
    """Return the help text of `field`: its description, its choices and its default.

    If `is_inherited` is true, the default is described as the finished run's value.
    """
    text, default = " ".join((field.description or "").split()), field.default
    literals = [
        hint for hint in (field.annotation, *get_args(field.annotation)) if get_origin(hint) is Literal
    ]
    choices = get_args(literals[0]) if literals else ()
    if any(choice not in text for choice in choices):
        text += f" Choose from {', '.join(choices)}."
    if is_inherited:
        sentences = [
            sentence for sentence in re.split(r"(?<=\.) ", text) if "default" not in sentence.lower()
        ]
        return " ".join([*sentences, "Default: as in the run."])
    if default is None or default is False or default == ():
        return text
    default_text = (
        ",".join(default)
        if isinstance(default, tuple)
        else f"{default:g}"
        if isinstance(default, float)
        else default
    )
    return f"{text} Default: {default_text}."


def _build_parameter(
    name: str, field: FieldInfo, panel: str | None, is_inherited: bool, is_hidden: bool
) -> inspect.Parameter:
    """Return the keyword-only parameter from which Typer creates the option for `field`."""
    option_type: Any = str | None
    flag, metavar = format_option_name(name), "VALUE"
    if field.annotation in (bool, bool | None):
        option_type, metavar = bool | None, ""
        flag += "" if name.startswith("no_") else f"/--no-{flag[2:]}"
    elif get_origin(field.annotation) is tuple:
        option_type, metavar = list[str] | None, "PATH" if field.annotation == tuple[Any, ...] else "LIST"
    option = typer.Option(
        flag,
        help=format_help_text(field, is_inherited),
        metavar=metavar,
        rich_help_panel=panel,
        show_default=False,
        hidden=is_hidden,
    )
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[option_type, option]
    )
