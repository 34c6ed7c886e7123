"""Runs a `bt.Strategy` or a weight strategy in Backtrader."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from datafeeds.common.calendars import format_timestamp
from datafeeds.common.errors import (
    PluginError,
    SettingsError,
    UnsafeOrderError,
    UserError,
    report_plugin_errors,
)
from strategies.backtrader_adapter.broker import StrategyBroker
from strategies.backtrader_adapter.feed_order import FeedOrder, PinRequest, find_listing_indices
from strategies.backtrader_adapter.feeds import PreloadedFeed, build_feeds
from strategies.backtrader_adapter.fixed_price_broker import BacktraderAccount, FixedPriceBroker
from strategies.backtrader_adapter.library import bt, register_plugin_module
from strategies.backtrader_adapter.lookahead_guard import FutureBarError
from strategies.backtrader_adapter.strategy_wrapper import wrap_strategy
from strategies.point_in_time.data import PointInTimeData
from strategies.rebalancing.plugins import LookAheadError, Strategy, is_backtrader_strategy
from strategies.rebalancing.rebalancer import Rebalancer
from strategies.simulation.backtest import Backtest
from strategies.simulation.ledger import Ledger
from strategies.simulation.simulator import Simulator

AnalyzerSpec = tuple[type, Mapping[str, Any]]
"""A class, and the arguments that `Cerebro.addanalyzer` takes with it."""
MAX_PARTLY_PINNED_FEEDS = 8  # A strategy that indexes more is looping over them, so all are pinned at once.


class AnalyzedBacktest(NamedTuple):
    """A backtest with the results of its Backtrader analyzers."""

    backtest: Backtest
    analyses: dict[str, Any]
    """What each analyzer's `get_analysis` returned, under Backtrader's name for it."""


def parse_analyzers(analyzers: Any) -> list[AnalyzerSpec]:
    """Return `analyzers`, one or a list of classes or (class, options) pairs, as a list of pairs.

    Raises:
        SettingsError: If an entry is not a `bt.Analyzer` subclass with a mapping of options.
    """
    entries = analyzers if isinstance(analyzers, list | tuple) else [analyzers]
    pairs = [entry if isinstance(entry, tuple) else (entry, {}) for entry in entries]
    for pair in pairs:
        analyzer_class, options = pair if len(pair) == 2 else (None, None)
        if not (
            isinstance(analyzer_class, type)
            and issubclass(analyzer_class, bt.Analyzer)
            and isinstance(options, Mapping)
        ):
            raise SettingsError(
                f"{pair[0]!r:.60} is not an analyzer's class. Give a list such as "
                "analyzers=[bt.analyzers.DrawDown, (bt.analyzers.SharpeRatio, {'riskfreerate': 0})]."
            )
    return pairs


def run_in_backtrader(
    pit_data: PointInTimeData,
    name: str,
    strategy: Strategy,
    seed: int,
    analyzers: Sequence[AnalyzerSpec] = (),
) -> AnalyzedBacktest:
    """Backtest `strategy`, called `name`, on `pit_data` in Backtrader, with `analyzers` attached.

    `seed` is the run's random seed, which only a weight strategy uses.
    """
    if is_backtrader_strategy(strategy):
        broker, analyses = _run_backtrader_strategy(pit_data, name, strategy, analyzers)
        return AnalyzedBacktest(broker.ledger.build_backtest(name, broker.events), analyses)
    simulator = Simulator(Rebalancer(pit_data, name, strategy, seed))
    analyses = _run_cerebro(_build_weights_cerebro(simulator), analyzers)
    return AnalyzedBacktest(simulator.build_backtest(), analyses)


def replay_strategy(pit_data: PointInTimeData, name: str, strategy: Strategy) -> StrategyBroker:
    """Rerun the `bt.Strategy` `strategy` on all of `pit_data` to rebuild its state; return its broker.

    The last bar's events are added to the broker's decision. `name` is used in error messages.
    """
    broker, _ = _run_backtrader_strategy(pit_data, name, strategy)
    if broker.bar_index < len(pit_data.market) - 1 or not broker.equity:
        raise UnsafeOrderError(
            f"Strategy {name} has no orders: replayed from the run's start, it stopped or was ruined on "
            f"{format_timestamp(pit_data.market.dates[broker.bar_index])}."
        )
    last_bar_events = tuple(event for event in broker.events if event.bar_index == broker.bar_index)
    broker.decision = replace(broker.decision, events=last_bar_events)
    return broker


def _run_backtrader_strategy(
    pit_data: PointInTimeData, name: str, strategy: Strategy, analyzers: Sequence[AnalyzerSpec] = ()
) -> tuple[StrategyBroker, dict[str, Any]]:
    """Run a user's `bt.Strategy`. Return the broker at the last close, and the analyses."""
    asset_count = len(pit_data.market.symbols)
    pinned_count = asset_count if _defines_prenext(strategy) else 0
    while True:
        cerebro, feed_order = bt.Cerebro(stdstats=False), _build_feed_order(pit_data, strategy, pinned_count)
        cerebro.broker = broker = StrategyBroker(Ledger(pit_data))
        for feed in feed_order.feeds:
            cerebro.adddata(feed)
        cerebro.addstrategy(wrap_strategy(strategy, feed_order))
        try:
            with report_plugin_errors(strategy.__module__):
                analyses = _run_cerebro(cerebro, analyzers)
        except PinRequest as request:
            pinned_count = (
                request.pinned_count if request.pinned_count <= MAX_PARTLY_PINNED_FEEDS else asset_count
            )
        except MemoryError:
            raise
        except Exception as error:
            raise _to_plugin_error(error, name, broker) from error
        else:
            broker.finish_run()
            return broker, analyses


def _defines_prenext(strategy: Any) -> bool:
    """Return whether `strategy` handles the bars before the last listing itself."""
    return strategy.prenext is not bt.Strategy.prenext


def _build_feed_order(pit_data: PointInTimeData, strategy: Strategy, pinned_count: int) -> FeedOrder:
    """Return new feeds for `strategy`, of which the first `pinned_count` keep their given indices."""
    feeds = build_feeds(pit_data.costs.liquidity, pit_data.forecasts, 0, PreloadedFeed)
    listing_indices = find_listing_indices(pit_data.conditions, pit_data.forecasts.start_index)
    if not (pit_data.market.given_order or _defines_prenext(strategy)):
        feeds = FeedOrder(feeds, listing_indices, 0).feeds  # No index depends on a later listing.
    return FeedOrder(feeds, listing_indices, pinned_count)


def _run_cerebro(cerebro: bt.Cerebro, analyzers: Sequence[AnalyzerSpec]) -> dict[str, Any]:
    """Run `cerebro` with `analyzers`, and return their analyses by name."""
    cerebro.addobserver(bt.observers.Broker)  # Some analyzers and strategies read it.
    for analyzer_class, options in analyzers:
        cerebro.addanalyzer(analyzer_class, **options)
    with register_plugin_module(), threadpool_limits(1):
        (strategy,) = cerebro.run()
    return {name: analyzer.get_analysis() for name, analyzer in strategy.analyzers.getitems()}


def _to_plugin_error(error: Exception, name: str, broker: StrategyBroker) -> PluginError:
    """Wrap a strategy's `error` in a `PluginError` that names the strategy and the date."""
    cause = error.__cause__ if isinstance(error, UserError) and error.__cause__ else error
    date_clause = (
        f", on {format_timestamp(broker.pit_data.market.dates[broker.bar_index])}"
        if broker.bar_index >= 0
        else ""
    )
    message = f"Strategy {name}{date_clause}: {error if isinstance(error, UserError) else repr(error)}"
    if isinstance(cause, ZeroDivisionError) and broker.bar_index < 0:
        message += ". An indicator divided by zero; RSI and Stochastic take safediv=True."
    return LookAheadError(message) if isinstance(cause, FutureBarError) else PluginError(message)


def _build_weights_cerebro(simulator: Simulator) -> bt.Cerebro:
    """Return a `Cerebro` that places a weight strategy's fills as orders, for analyzers to observe."""
    pit_data = simulator.pit_data
    cerebro = bt.Cerebro(stdstats=False, cheat_on_open=True)
    cerebro.broker = FixedPriceBroker(len(pit_data.market.symbols), pit_data.settings.cash)
    first_index = pit_data.forecasts.start_index
    for feed in build_feeds(
        pit_data.costs.liquidity, pit_data.forecasts, first_index, PreloadedFeed, forward_fill=True
    ):
        cerebro.adddata(feed)
    cerebro.addstrategy(_SimulatorStrategy, simulator=simulator)
    return cerebro


class _SimulatorStrategy(bt.Strategy):
    """Drives a `Simulator` from Backtrader's event loop."""

    params = (("simulator", None),)

    def start(self) -> None:
        """Attach to the broker's account."""
        self._account = BacktraderAccount(self.broker)
        self._first_index = self.p.simulator.pit_data.forecasts.start_index

    def next_open(self) -> None:
        """Place the coming bar's fills as orders."""
        self.p.simulator.trade_bar(self._first_index + len(self), self._account)

    def next(self) -> None:
        """Close the current bar, and stop the run if the account is ruined."""
        if not self.p.simulator.close_bar(self._first_index + len(self) - 1, self._account):
            self.env.runstop()

    def notify_order(self, order: bt.Order) -> None:
        """Raise `RuntimeError` if Backtrader rejects `order` for lack of cash."""
        if order.status == order.Margin:
            raise RuntimeError(
                f"Backtrader rejected an order of size {order.size:g} that was sized to the cash."
            )
