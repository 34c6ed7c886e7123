"""Information coefficients within each sector and each third of the stocks by liquidity."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from datafeeds.cross_section import MIN_CROSS_SECTION_SIZE, CrossSection
from datafeeds.forecasts import Forecasts
from datafeeds.trading.styles import MIN_ASSETS_PER_SECTOR, StyleModel
from morrow.metrics.attribution import format_sector_name
from morrow.metrics.inference import run_mean_test
from morrow.metrics.seeds import NO_REPEATS, Repeats, average_by_date, group_seeds
from predictors.registry import NAIVE

LIQUIDITY_GROUPS = ("least traded", "middle", "most traded")


def build_group_signal_table(
    predictors: Sequence[Forecasts], model: StyleModel, repeats: Repeats = NO_REPEATS
) -> pd.DataFrame:
    """Return the rows of `signal_by_group.csv` for `predictors`, with the sectors and sizes of `model`.

    A predictor's rows pool its `repeats`.
    """
    predictors = [forecasts for forecasts in predictors if forecasts.predictor != NAIVE]
    if not predictors:
        return pd.DataFrame()
    bars = slice(min(forecasts.start_index for forecasts in predictors), None)
    groups, rows = list(_iter_groups(model, bars)), []
    seeds_by_predictor = group_seeds({forecasts.predictor: forecasts for forecasts in predictors}, repeats)
    for horizon in sorted({horizon for forecasts in predictors for horizon in forecasts.tradable}):
        returns = model.conditions.compute_tradable_returns(horizon)[bars]
        for predictor, seeds in seeds_by_predictor.items():
            panels = [
                forecasts.tradable[horizon][bars] for forecasts in seeds if horizon in forecasts.tradable
            ]
            for grouping, group, columns, mask in groups if panels else ():
                daily = average_by_date(
                    [_compute_daily_ics(scores[:, columns], returns[:, columns], mask) for scores in panels]
                )
                if len(daily):
                    labels = {
                        "predictor": predictor,
                        "horizon": horizon,
                        "grouping": grouping,
                        "group": group,
                    }
                    statistic, _ = run_mean_test(daily["rank_ic"].to_numpy(), horizon)
                    rows.append({**labels, **daily.mean(), "t": statistic})
    names = list(seeds_by_predictor)
    return pd.DataFrame(sorted(rows, key=lambda row: names.index(str(row["predictor"]))))


def _iter_groups(model: StyleModel, bars: slice) -> Iterator[tuple[str, str, np.ndarray | slice, np.ndarray]]:
    """Yield each group's grouping, name, asset indices, and membership of those assets on `bars`."""
    is_member = (model.market.member & model.conditions.is_traded)[bars]
    is_member &= is_member.sum(axis=1, keepdims=True) >= MIN_CROSS_SECTION_SIZE
    if len(model.sector_names) > 1:
        for sector_id, name in enumerate(model.sector_names.tolist()):
            columns = np.flatnonzero(model.sector_ids == sector_id)
            yield "sector", format_sector_name(name), columns, is_member[:, columns]
    sizes = model.exposures["size"][bars]
    cells = CrossSection(is_member & (sizes != 0))  # An unknown size is exactly 0.
    thirds = cells.to_panel((cells.compute_ranks(cells.take_cells(sizes)) + 0.5) * len(LIQUIDITY_GROUPS))
    for group_index, name in enumerate(LIQUIDITY_GROUPS):
        yield "liquidity", name, slice(None), np.floor(thirds) == group_index


def _compute_daily_ics(scores: np.ndarray, returns: np.ndarray, mask: np.ndarray) -> pd.DataFrame:
    """Return, by bar, the asset count and the correlations of `scores` with `returns` over `mask`."""
    mask = mask & np.isfinite(scores) & np.isfinite(returns)
    cells = CrossSection(mask & (mask.sum(axis=1, keepdims=True) >= MIN_ASSETS_PER_SECTOR))
    scores, returns = cells.take_cells(scores).astype(float), cells.take_cells(returns)
    ics = cells.compute_correlations(scores, returns)
    rank_ics = cells.compute_correlations(cells.compute_ranks(scores), cells.compute_ranks(returns))
    return pd.DataFrame({"stocks": cells.counts, "ic": ics, "rank_ic": rank_ics})[np.isfinite(ics + rank_ics)]
