"""The predictor names of the `--forecasts` sources."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from datafeeds.settings import is_frame

EXTERNAL = "external"


def is_external(predictor: str) -> bool:
    """Return whether the name `predictor` is reserved for external forecasts."""
    return predictor == EXTERNAL or predictor.startswith(f"{EXTERNAL}-")


def name_forecast_sources(sources: Sequence[Any]) -> dict[str, Any]:
    """Return `sources` keyed by unique predictor name.

    A single source is `external`. Several are `external-LABEL`, where the labels are the first unique set
    among their dict keys or file stems, their directory names, and their numbered stems.
    """
    labelled = [pair for source in sources for pair in _label_source(source)]
    if len(labelled) == 1:
        return {EXTERNAL: labelled[0][1]}
    stems = [
        _sanitize_label(path.name.split(".")[0]) or f"table{index}"
        for index, (path, _) in enumerate(labelled, 1)
    ]
    directory_names = [_sanitize_label(path.parent.name) for path, _ in labelled]
    numbered_stems = [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]
    labels = next(
        candidates
        for candidates in (stems, directory_names, numbered_stems)
        if all(candidates) and len({candidate.lower() for candidate in candidates}) == len(candidates)
    )
    return {f"{EXTERNAL}-{label}": source for label, (_, source) in zip(labels, labelled, strict=True)}


def _label_source(source: Any) -> list[tuple[Path, Any]]:
    """Return a (path to derive the name from, source) pair for each table in `source`."""
    if isinstance(source, Mapping):
        return [(Path(_sanitize_label(name)), frame) for name, frame in source.items()]
    return [(Path("" if is_frame(source) else source), source)]


def _sanitize_label(text: str) -> str:
    """Replace special characters in `text` with underscores, and truncate it to 40 characters."""
    return re.sub(r"[^\w-]+", "_", text)[:40]
