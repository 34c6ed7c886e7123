"""The Jinja environment of the report's templates, with autoescaping enabled."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from datafeeds.common.calendars import format_timestamp
from morrow.formatting import format_number

TEMPLATE_LOADER = PackageLoader("morrow.report")
TEMPLATE_ENVIRONMENT = Environment(
    loader=TEMPLATE_LOADER, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
TEMPLATE_ENVIRONMENT.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
TEMPLATE_ENVIRONMENT.filters |= {"number": format_number, "date": format_timestamp}


def include_verbatim(file_name: str) -> Markup:
    """Return the style sheet or script `file_name` unescaped, without parsing it as a template."""
    return Markup(TEMPLATE_LOADER.get_source(TEMPLATE_ENVIRONMENT, file_name)[0])


TEMPLATE_ENVIRONMENT.globals["include_verbatim"] = include_verbatim
