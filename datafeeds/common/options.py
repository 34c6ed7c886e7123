"""The base class of settings groups. One definition serves the command line, TOML and Python."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict


class Options(BaseModel):
    """Frozen settings. A field's docstring is its help text, and `None` means "resolve from the data"."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


def split_commas(value: Any) -> Any:
    """Split `value`, such as "a, b" or ["a,b", "c"], into a tuple of unique non-empty names.

    Any other type is returned unchanged, for pydantic to reject.
    """
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple):
        return value
    names = (name.strip() for item in items for name in str(item).split(","))
    return tuple(dict.fromkeys(name for name in names if name))


NameList = Annotated[tuple[str, ...], BeforeValidator(split_commas)]
