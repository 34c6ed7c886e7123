"""Trading settings: strategies, portfolio constraints and transaction costs."""

import math
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field

from datafeeds.common.options import NameList, Options, split_commas

DEFAULT_SLIPPAGE_BPS = 3.0
DEFAULT_VOLUME_SHARE = 0.05
DEFAULT_GROSS_WITH_SHORTS = 1.6
ASSETS_PER_HOLDING = 6
MAX_ASSETS_WITHOUT_FACTORS = 50
RECENT_BARS = 20  # A stock counts as listed if it has a bar among this many.
ROUNDING_TOLERANCE = 1e-9

Exposure = Literal["market", "beta", "volatility", "momentum", "size", "sector"]


class TradingSettings(Options):
    """The options that select strategies, constrain their portfolios and price their trades."""

    strategy: NameList = ()
    """The strategies to trade: names from `morrow list`, or your own as file.py:Name. Default:
    markowitz-msoa, markowitz-guarded and top-k, or long-flat for a single stock."""
    rebalance: Literal["daily", "weekly", "monthly"] = "daily"
    """How often the strategies decide what to hold: daily, weekly or monthly."""
    fill: Literal["open", "close"] | None = None
    """Whether orders fill at the next open or the next close. By default they fill at the open, unless the
    opening prices are missing or mostly repeat the previous close."""

    objective: Literal["utility", "volatility-cap", "min-variance", "max-sharpe"] | None = None
    """What the Markowitz strategies aim for: utility, volatility-cap, min-variance or max-sharpe. Default:
    utility, or volatility-cap if you give --max-volatility."""
    risk_aversion: float | None = Field(None, ge=0.001, le=10_000)
    """How strongly the Markowitz strategies avoid risk. By default MSOA tunes it, starting from 5, or with
    over 50 stocks from a third of their number, up to 100."""
    holding_bars: float | None = Field(None, ge=1, le=10_000)
    """The mean number of bars that the Markowitz strategies plan to hold a position. It mixes the horizons,
    and amortises the costs. By default MSOA tunes it, starting from 5, or from more if
    markowitz-guarded faces high costs."""
    cost_weight: float | None = Field(None, ge=0.001, le=1000)
    """The multiplier of trading costs in the objective of the Markowitz strategies. By default MSOA tunes it,
    starting from 1, or 0.7 for markowitz-guarded with over 50 stocks."""
    tracking_error: float | None = Field(None, ge=0.001, le=10)
    """Limit how far the Markowitz strategies stray from equal weights, as the annual volatility of the
    difference in returns. 0.04 means 4%."""
    max_volatility: float | None = Field(None, ge=0.001, le=10)
    """The highest annual volatility that the volatility-cap objective may take. 0.2 means 20%."""
    covariance: Literal["ledoit-wolf", "ewma", "factor"] | None = None
    """How risk is estimated: ledoit-wolf, ewma or factor. Default: ledoit-wolf, or factor with over 50
    stocks."""
    risk_window: int = Field(252, ge=20, le=10_000)
    """The number of past bars from which risk is estimated."""

    max_holdings: int | None = Field(None, ge=1, le=100_000)
    """The most stocks to hold at once. The default is the square root of the number of stocks or a sixth of
    them, whichever is more, and at least 4. With over 50 stocks or --tracking-error, the Markowitz strategies
    have no default limit, and markowitz-guarded never has."""
    max_weight: float | None = Field(None, ge=0.0001, le=1)
    """The largest position, as a fraction of the account. By default it is 1.5 divided by the number of
    stocks that top-k would hold."""
    min_weight: float | None = Field(None, ge=0, le=1)
    """The smallest position worth holding, as a fraction of the account. By default it is 0.2 divided by the
    limit on holdings, up to 0.05, or 0 if there is no such limit."""
    max_sector: float | None = Field(None, ge=0.0001, le=10)
    """The largest fraction of the account in one sector, counting long and short positions. It needs
    --sectors."""
    max_turnover: float | None = Field(None, ge=0.0001, le=20)
    """The largest fraction of the account to trade at one rebalancing, counting purchases and sales."""
    swap: int | None = Field(None, ge=0, le=100_000)
    """The most stocks that top-k replaces at one rebalancing, while it leaves the others alone. The default
    replaces the whole portfolio once a month. 0 removes the limit, and resets all to equal weights."""
    max_gross: float | None = Field(None, ge=0.0001, le=10)
    """The largest total of long and short positions, as a fraction of the account. Default: 1. With --shorts
    it is 1.6, except for long-short."""
    shorts: bool = False
    """Let the Markowitz strategies and your own strategies sell short."""
    neutral: Annotated[tuple[Exposure, ...], BeforeValidator(split_commas)] = ()
    """The exposures that long-short and the Markowitz strategies must not take: any of market, beta,
    volatility, momentum, size and sector. They are held at zero with shorts, and at those of equal weights
    without. market means a net weight of zero."""
    allow_cash: bool | None = None
    """Let the Markowitz strategies choose to hold cash. By default they may only with a single stock."""
    band: float = Field(0.0, ge=0, le=1)
    """Do not trade a position while its weight is this close to its target."""
    volatility_target: float | None = Field(None, ge=0.001, le=10)
    """Scale the positions to this annual volatility, without borrowing. 0.1 means 10%."""

    cash: float = Field(100_000.0, ge=1, le=1e15)
    """The money that the account starts with."""
    commission_bps: float = Field(2.0, ge=0, le=1000)
    """The commission on each purchase and each sale, in basis points (hundredths of a percent)."""
    slippage_bps: float | None = Field(None, ge=0, le=1000)
    """How much worse than the quoted price each trade fills, in basis points. The default is 3, or half of
    the bid-ask spread if a stock's past prices show a wider one."""
    buy_tax_bps: float = Field(0.0, ge=0, le=1000)
    """The tax on each purchase, such as UK stamp duty, in basis points."""
    sell_tax_bps: float = Field(0.0, ge=0, le=1000)
    """The tax on each sale, such as stamp duty, in basis points."""
    lot: int | None = Field(None, ge=1, le=1_000_000_000)
    """Trade only in multiples of this many shares. By default a backtest trades fractions of a share."""
    settlement_days: int | None = Field(None, ge=0, le=30)
    """The trading days after a purchase before its shares can be sold: 1 forbids selling them on the same
    day. By default it follows each symbol's exchange: 1 in mainland China, 3 in Vietnam and 0 elsewhere."""
    fee: float = Field(0.0, ge=0, le=1e12)
    """A fixed fee for each trade, in the account's currency."""
    impact: float = Field(0.0, ge=0, le=100)
    """How much large orders move the price against you. The move is this number, times the stock's
    volatility, times the square root of the order's share of the usual volume. About 1 is usual."""
    max_volume_share: float | None = Field(None, ge=0, le=1)
    """The largest fraction of a stock's volume that can be traded on one bar. The default is 0.05, and 0
    removes the limit."""
    borrow_bps: float = Field(50.0, ge=0, le=10_000)
    """The yearly fee for borrowing the shares that are sold short, in basis points of their value."""
    cash_rate: float | None = Field(None, ge=-0.5, le=1)
    """The yearly interest that cash earns. 0.03 means 3%. By default it is the risk-free rate."""
    write_off_bars: int = Field(60, ge=1, le=1_000_000)
    """Write a position off once its stock has not traded for this many bars."""
    write_off_recovery: float | None = Field(None, ge=0, le=1)
    """The fraction of its last price that a written-off long position pays back. The default is 1, or 0.3 if
    the price had collapsed."""

    def get_holding_count(self, asset_count: int) -> int:
        """Return how many of `asset_count` assets a rule-based strategy holds.

        This is `max_holdings` if set, and otherwise a default that fits the weight and sector limits.
        """
        if self.max_holdings:
            return self.max_holdings
        holding_count = math.ceil(max(4, math.sqrt(asset_count), asset_count / ASSETS_PER_HOLDING))
        holding_count = asset_count if asset_count <= 2 else min(asset_count - 1, holding_count)
        for cap in (self.max_weight, self.max_sector):
            holding_count = max(holding_count, math.ceil(1 / (cap or 1) - ROUNDING_TOLERANCE))
        return (
            min(holding_count, math.floor(1 / self.min_weight + ROUNDING_TOLERANCE))
            if self.min_weight
            else holding_count
        )

    def has_default_cardinality(self, asset_count: int) -> bool:
        """Return whether `max_holdings` has a default in a market of `asset_count` assets."""
        return asset_count <= MAX_ASSETS_WITHOUT_FACTORS and not (self.tracking_error or self.neutral)

    def get_default_min_weight(self, max_weight: float) -> float:
        """Return the default `min_weight`, which fits `max_weight`; 0 without `max_holdings`."""
        if not self.max_holdings:
            return 0.0
        return min(
            0.05, round(0.2 / self.max_holdings, 4), max_weight, self.max_sector or 1, self.max_gross or 1
        )

    def resolve_cardinality(self, asset_count: int) -> Self:
        """Return a copy with the default `max_holdings` and `min_weight` for `asset_count` assets."""
        if not self.has_default_cardinality(asset_count):
            return self
        limited = self.model_copy(update={"max_holdings": self.get_holding_count(asset_count)})
        if self.min_weight is not None:
            return limited
        return limited.model_copy(update={"min_weight": limited.get_default_min_weight(self.max_weight or 1)})

    @property
    def gross_limit(self) -> float:
        """`max_gross`, or its default. With `shorts` it stays unresolved, as long-short's differs."""
        return self.max_gross or (DEFAULT_GROSS_WITH_SHORTS if self.shorts else 1.0)

    @property
    def is_dollar_neutral(self) -> bool:
        """Whether the Markowitz strategies hold a net weight of zero, as zero in every sector implies too."""
        return self.shorts and not {"market", "sector"}.isdisjoint(self.neutral)

    @property
    def min_slippage_bps(self) -> float:
        """The slippage that every trade pays, in basis points, before any wider spread."""
        return DEFAULT_SLIPPAGE_BPS if self.slippage_bps is None else self.slippage_bps

    @property
    def flat_cost_bps(self) -> float:
        """The one-way cost in basis points. A round trip pays both taxes, so each side bears half."""
        return self.commission_bps + self.min_slippage_bps + (self.buy_tax_bps + self.sell_tax_bps) / 2

    @property
    def volume_share(self) -> float:
        """The maximum participation rate in one bar's volume; infinite if the cap is disabled."""
        return DEFAULT_VOLUME_SHARE if self.max_volume_share is None else self.max_volume_share or math.inf
