"""Parse numbers with locale-specific separators, currency symbols and magnitude suffixes."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

BATCH_CELL_COUNT = 200_000
_SAMPLE_CELL_COUNT = 200
MISSING_TOKENS = pa.array(
    ["", "-", "--", "—", "–", ".", "..", "null", "none", "nan", "na", "n/a", "n.a.", "nd", "nat"]
)
_COMMON_MISSING_TOKENS = pa.array(["", "null", "."])
MULTIPLIER_BY_SUFFIX = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "t": 1e12, "万": 1e4, "亿": 1e8, "%": 0.01}
SEPARATOR_PATTERNS = {"point": (r"\.", ","), "comma": (",", r"\.")}
"""For each decimal separator's name, the regexes of that separator and of the thousands one."""
# Ł in Windows-1250 and £ in Windows-1252 are the same byte, so either can be decoded as the other.
_CURRENCY_AND_SPACE_PATTERN = (
    r"[\s'’]|[a-z]{0,2}\p{Sc}|z?ł|^(usd|eur|gbp|chf|inr|jpy|rs\.?)|(usd|eur|gbp|chf|inr|jpy)$"
)
_SUFFIX_PATTERN = rf"[{''.join(MULTIPLIER_BY_SUFFIX)}]"


class InvalidCellError(ValueError):
    """The cell at `row_index` cannot be parsed as a number."""

    def __init__(self, row_index: int) -> None:
        self.row_index = row_index


def iter_column_batches[Column](columns: Iterable[Column], row_count: int) -> Iterator[tuple[Column, ...]]:
    """Group `columns` of `row_count` cells each into batches of about `BATCH_CELL_COUNT` cells.

    Arrow compiles a regex on every call, which in a wide table costs far more than matching.
    """
    return batched(columns, BATCH_CELL_COUNT // (row_count + 1) + 1, strict=False)


def match_regex(cells: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the `cells` that contain a match of the RE2 regex `pattern`."""
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def normalize_text(cells: pa.Array) -> pa.Array:
    """Return `cells` in lower case and Unicode form NFKC, without surrounding whitespace."""
    return pc.utf8_trim_whitespace(pc.utf8_lower(pc.utf8_normalize(cells, "NFKC")))


def is_missing(normalized_cells: pa.Array) -> np.ndarray:
    """Return a mask of the `normalized_cells` that are null tokens, Excel errors or infinities."""
    is_token = pc.is_in(normalized_cells, MISSING_TOKENS).to_numpy(zero_copy_only=False)
    return is_token | match_regex(normalized_cells, r"^(#|[-+]?(inf|infinity|∞)$)")


def is_missing_symbol(cells: pa.Array) -> np.ndarray:
    """Return a mask of the `cells` that hold no symbol. In upper case, NA, NAN, NAT and ND are tickers."""
    return is_missing(normalize_text(cells)) & ~match_regex(cells, r"^\s*(NA[NT]?|ND)\s*$")


def parse_numbers(cells: pa.Array, resolve_separator: Callable[[str], str]) -> np.ndarray:
    """Parse `cells` as floats, with NaN for missing and infinite values.

    If the decimal separator is ambiguous, `resolve_separator` is called with an example cell and
    must return "point" or "comma".

    Raises:
        InvalidCellError: A cell is neither missing nor a number in the column's format.
    """
    if pa.types.is_temporal(cells.type):
        raise InvalidCellError(0)
    values = _cast_to_floats(cells)
    if values is None or (pa.types.is_string(cells.type) and _can_be_grouped_integers(cells)):
        values = _parse_formatted_numbers(cells, resolve_separator)
    is_infinite = np.isinf(values)
    return np.where(is_infinite, np.nan, values) if is_infinite.any() else values


def is_numeric_column(cells: pa.Array) -> bool:
    """Return whether at least half of the distinct non-missing `cells` are numbers (200 are sampled)."""
    return find_numeric_columns([cells])[0]


def find_numeric_columns(columns: Sequence[pa.Array]) -> list[bool]:
    """Return the result of `is_numeric_column` for each of `columns`."""
    is_numeric = [not pa.types.is_temporal(cells.type) and cells.null_count < len(cells) for cells in columns]
    string_indices = [index for index, cells in enumerate(columns) if cells.type == pa.string()]
    for indices in iter_column_batches(string_indices, _SAMPLE_CELL_COUNT):
        samples = [columns[index].unique()[:_SAMPLE_CELL_COUNT] for index in indices]
        text = _strip_formatting(pa.concat_arrays(samples))
        sample_indices = np.repeat(np.arange(len(samples)), [len(sample) for sample in samples])
        is_number = _match_numbers(text, "point") | _match_numbers(text, "comma")
        present_counts, number_counts = (
            np.bincount(sample_indices[mask], minlength=len(samples))
            for mask in (~is_missing(text), is_number)
        )
        for index, present_count, number_count in zip(indices, present_counts, number_counts, strict=True):
            is_numeric[index] = bool(0 < present_count <= 2 * number_count)
    return is_numeric


def detect_decimal_separators(columns: Iterable[pa.Array]) -> set[str]:
    """Return the decimal separators that some cell in the first 10,000 rows of `columns` requires."""
    heads = [column[:10_000] for column in columns if pa.types.is_string(column.type)]
    batches = iter_column_batches(heads, len(heads[0]) if heads else 0)
    return {
        separator
        for cells in (_strip_formatting(pa.concat_arrays(batch)) for batch in batches)
        for separator in SEPARATOR_PATTERNS
        if _match_only_separator(cells, separator).any()
    }


def _cast_to_floats(cells: pa.Array) -> np.ndarray | None:
    """Fast path: cast unformatted numbers and common null tokens, or return `None` if that fails."""
    if cells.type == pa.string() and (is_token := pc.is_in(cells, _COMMON_MISSING_TOKENS)).true_count:
        cells = pc.if_else(is_token, "nan", cells)
    try:
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _can_be_grouped_integers(cells: pa.Array) -> bool:
    """Return whether all `cells` could be integers with thousands separators, as 1.234 for 1234."""
    if re.search(r"\d{4}|\.\d\d?$", cells[-1].as_py()):
        return False
    return bool(match_regex(cells, r"(?i)^([-+]?[1-9]\d{0,2}(\.\d{3})?|0|-?[a-z]*|\.)$").all())


def _strip_formatting(cells: pa.Array) -> pa.Array:
    """Remove spaces and currency symbols, and rewrite the negatives (1) and 1- as -1."""
    cells = pc.replace_substring(normalize_text(cells), "−", "-")
    cells = pc.replace_substring_regex(cells, _CURRENCY_AND_SPACE_PATTERN, "")
    return pc.replace_substring_regex(cells, r"^\((.*)\)$|^(.*\d)-$", r"-\1\2")


def _match_numbers(cells: pa.Array, separator: str) -> np.ndarray:
    """Return a mask of the `cells` that are numbers whose decimal `separator` is "point" or "comma"."""
    point, group = SEPARATOR_PATTERNS[separator]
    integer = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})"
    pattern = rf"^[-+]?({integer}({point}\d*)?|{point}\d+)(e[-+]?\d{{1,3}})?{_SUFFIX_PATTERN}?$"
    return match_regex(cells, pattern)


def _match_only_separator(cells: pa.Array, separator: str) -> np.ndarray:
    """Return a mask of the `cells` that are numbers with this decimal `separator` and no other."""
    (other,) = SEPARATOR_PATTERNS.keys() - {separator}
    return _match_numbers(cells, separator) & ~_match_numbers(cells, other)


def _parse_formatted_numbers(cells: pa.Array, resolve_separator: Callable[[str], str]) -> np.ndarray:
    """Slow path: parse numbers with separators, currency symbols and magnitude suffixes."""
    text = _strip_formatting(cells)
    missing = is_missing(text)
    is_valid = {separator: _match_numbers(text, separator) | missing for separator in SEPARATOR_PATTERNS}
    separator = max(is_valid, key=lambda name: is_valid[name].sum())
    if not is_valid[separator].all():
        raise InvalidCellError(int(is_valid[separator].argmin()))
    if (
        all(mask.all() for mask in is_valid.values())
        and (has_separator := match_regex(text, "[.,]") & ~missing).any()
    ):
        separator = resolve_separator(cells[int(has_separator.argmax())].as_py())
    text = pc.if_else(pa.array(missing), "nan", text)
    digits = pc.replace_substring(
        pc.utf8_rtrim(text, "".join(MULTIPLIER_BY_SUFFIX)), SEPARATOR_PATTERNS[separator][1][-1], ""
    )
    values = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
    suffix_indices = pc.index_in(
        pc.utf8_slice_codeunits(text, -1), pa.array(list(MULTIPLIER_BY_SUFFIX))
    ).fill_null(0)
    with np.errstate(over="ignore"):
        return values * np.array(list(MULTIPLIER_BY_SUFFIX.values()))[suffix_indices.to_numpy()]
