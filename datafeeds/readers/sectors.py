"""The reader of each stock's sector."""

from datafeeds.load_log import LoadLog
from datafeeds.settings import DataSettings
from datafeeds.tables.read import read_table
from datafeeds.tables.source_table import select_symbol_rows
from datafeeds.tables.symbols import find_symbol_indices, format_names, get_ticker


def load_sectors(settings: DataSettings, symbols: tuple[str, ...], log: LoadLog) -> dict[str, str]:
    """Return the sector of each of `symbols` in `settings.sectors`, noting missing ones in `log`.

    A later listing without a row of its own takes its ticker's sector.
    """
    if settings.sectors is None:
        return {}
    table = read_table(settings.sectors, "sectors", settings)
    names = table.read_symbols(select_symbol_rows(table))
    labels = table.read_categories(table.require_column("sector"))
    keys = list(dict.fromkeys([*symbols, *map(get_ticker, symbols)]))
    sector_by_key: dict[str, str] = {}
    for row_index, key_index in enumerate(find_symbol_indices(names.names, keys)[names.codes]):
        sector = labels.names[labels.codes[row_index]]
        if key_index >= 0 and sector and sector_by_key.setdefault(keys[key_index], sector) != sector:
            raise table.build_error(f"{keys[key_index]} has a second sector. Keep one.", row_index)
    sectors = {
        symbol: found
        for symbol in symbols
        if (found := sector_by_key.get(symbol) or sector_by_key.get(get_ticker(symbol)))
    }
    if not sectors:
        raise table.build_error(f"it has no sector for any of {format_names(symbols)}. Check --sectors.")
    log.add_table(table)
    if missing := [symbol for symbol in symbols if symbol not in sectors]:
        log.add_note("sectors", f"No sector for {format_names(missing)}.")
    return sectors
