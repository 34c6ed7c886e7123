"""Detection of user modules that shadow Morrow's top-level packages, whose names are generic."""

from importlib.util import find_spec
from pathlib import Path

SIBLING_PACKAGES = ("datafeeds", "portfolio", "predictors", "strategies", "tuners")


def detect_shadowing() -> str | None:
    """Return an error message if another module shadows one of Morrow's packages, and otherwise `None`."""
    install_root = Path(__file__).resolve().parents[1]
    for name in SIBLING_PACKAGES:
        spec = find_spec(name)
        origin = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
        if origin and Path(origin).resolve() != install_root / name / "__init__.py":
            return (
                f"{origin} hides Morrow's own `{name}` package. Rename it (to my_{name}, say), "
                "or run Morrow from another directory."
            )
    return None
