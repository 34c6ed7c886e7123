"""Writes `docs/reference.md` from the docstrings. Run it with `make reference`."""

import re
from collections.abc import Iterator
from pathlib import Path

import griffe

from morrow.cli.options import SETTINGS_GROUPS, format_help_text, iter_section_fields
from morrow.settings import format_option_name

REFERENCE_PATH = Path(__file__).with_name("reference.md")
SECTIONS = {
    "Python API": (
        "morrow.api.backtest",
        "morrow.api.walkforward",
        "morrow.sweeps.api.sweep",
        "morrow.live.account.advance_account",
        "morrow.run.load_run",
        "morrow.comparison.run_comparison.compare",
        "morrow.run.Run",
        "morrow.results.tables.Results",
        "morrow.sweeps.result.Sweep",
        "morrow.verdict.outcome.Outcome",
        "datafeeds.common.errors",
    ),
    "Model plug-ins": (
        "predictors.model.Model",
        "predictors.inputs.samples.Samples",
        "predictors.inputs.bars.Bars",
        "predictors.training.network.Network",
        "predictors.training.layers",
    ),
    "Tuner plug-ins": ("tuners.base.Tuner", "tuners.space"),
    "Strategy plug-ins": ("strategies.situation.Situation",),
}
"""The dotted paths that each section documents. A module stands for its public classes and functions."""


def render_reference() -> str:
    """Return the Markdown text of the reference."""
    loader = griffe.GriffeLoader(search_paths=[REFERENCE_PATH.parents[1]])
    for package in {path.partition(".")[0] for paths in SECTIONS.values() for path in paths}:
        loader.load(package)
    blocks = ["# Reference", "`make reference` generates this page from the docstrings."]
    for title, paths in SECTIONS.items():
        blocks.append(f"## {title}")
        for path in paths:
            blocks += _render_object(loader.modules_collection[path])
    return "\n\n".join([*blocks, *_render_options()]) + "\n"


def _render_object(definition: griffe.Object, is_member: bool = False) -> Iterator[str]:
    """Yield the Markdown blocks of `definition` and of its public members."""
    members = [
        member for name, member in definition.members.items() if not (member.is_alias or name.startswith("_"))
    ]
    if not definition.is_module:
        name = f"{definition.parent.name}.{definition.name}" if is_member else definition.path
        yield f"{'####' if is_member else '###'} `{name}{_format_parameters(definition)}`"
        if definition.docstring:
            yield _convert_sections_to_lists(definition.docstring.value)
    if plain_names := [
        f"`{member.name}`" for member in members if definition.is_class and not member.docstring
    ]:
        yield f"Attributes: {', '.join(plain_names)}."
    for member in members:
        if member.docstring and (definition.is_class or (definition.is_module and not member.is_attribute)):
            yield from _render_object(member, is_member=definition.is_class)


def _format_parameters(definition: griffe.Object) -> str:
    """Return the parenthesized parameters of a function, and "" for any other `definition`."""
    if not definition.is_function:
        return ""
    prefixes = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}
    texts = [
        prefixes[parameter.kind] + parameter.name
        if parameter.kind in prefixes
        else parameter.name + ("" if parameter.default is None else f"={parameter.default}")
        for parameter in definition.parameters
        if parameter.name not in ("self", "cls")
    ]
    return f"({', '.join(texts)})"


def _convert_sections_to_lists(docstring: str) -> str:
    """Turn the entries under `Args:` and similar headings of `docstring` into Markdown list items."""
    text = re.sub(r"(?m)^    (\*{0,2}\w+(?:, \w+)*): ", r"- `\1`: ", docstring)
    return re.sub(r"(?m)^(\w+:)\n(?=- )", r"\1\n\n", text)


def _render_options() -> Iterator[str]:
    """Yield a table of options for each section of `--help`."""
    rows_by_title: dict[str | None, list[str]] = {}
    for title, name, field in iter_section_fields(SETTINGS_GROUPS):
        help_text = format_help_text(field, is_inherited=False).replace("<", "&lt;").replace("|", "\\|")
        rows_by_title.setdefault(title, []).append(f"| `{format_option_name(name)}` | {help_text} |")
    yield "## Options"
    yield "In Python and in a settings file, `--test-start` is written `test_start`."
    for title, rows in rows_by_title.items():
        yield f"### {title}"
        yield "\n".join(["| Option | Meaning |", "|---|---|", *rows])


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_reference(), encoding="utf-8", newline="\n")
