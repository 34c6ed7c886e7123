"""The Typer application. Each command imports its handler lazily, so `--help` and `list` start fast.

Typer derives each option's name from its parameter, and a command's help text from its docstring.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from datafeeds.settings import DataSettings
from morrow.cli.json_output import JsonObject, add_json_option
from morrow.cli.options import SETTINGS_GROUPS, add_options
from morrow.settings import RuntimeSettings, Settings, SimulationSettings, validate_settings
from morrow.settings.toml_file import build_settings
from predictors.settings import ModelSettings
from strategies.settings import TradingSettings

app = typer.Typer(
    help="Morrow tests whether stock forecasts make money after costs, or were only lucky.\n\n"
    "To try it on the built-in sample, run: morrow backtest --predictor ridge",
    epilog="To see a command's options, run: morrow COMMAND --help",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
TESTING_PANEL, FINISHED_RUN_PANEL, TOOLS_PANEL = "Test forecasts", "Use a finished run", "Other commands"
COMMON_OPTIONS = ("data", "tickers", "predictor", "budget", "test_start")
LIST_HINT = (
    "Write a LIST with commas, as in --tickers AAPL,MSFT. A bar is one period's prices, usually a day's."
)
UNLISTED_OPTIONS_HINT = (
    "The options for data, workers and the cache in `morrow backtest --help` also work here."
)
ConfigOption = Annotated[
    Path | None,
    typer.Option(
        help="A TOML file of settings. Options that you type override it.", rich_help_panel="Settings file"
    ),
]
RunPredictorOption = Annotated[
    str | None, typer.Option(help="Which of the run's predictors to use. Default: its first.")
]
RunStrategyOption = Annotated[
    str | None,
    typer.Option(help="Which of the run's strategies to use. Default: markowitz-guarded, if it has that."),
]
ShareBasisOption = Annotated[
    Literal["old", "new"] | None,
    typer.Option(help="If a stock has split since the run, say whether you count old or new shares."),
]
ForecastsOption = Annotated[
    Path | None, typer.Option(help="A file of up-to-date forecasts, if the run was made with --forecasts.")
]
add_live_data_options = add_options(
    DataSettings,
    RuntimeSettings,
    featured=("data", "tickers", "end", "splits", "quiet"),
    excluded=("out",),
    inherited=DataSettings.model_fields.keys() - {"end"},
    lists_only_featured=True,
)


@app.command("backtest", rich_help_panel=TESTING_PANEL, epilog=LIST_HINT)
@add_json_option
@add_options(*SETTINGS_GROUPS, featured=(*COMMON_OPTIONS, "strategy", "commission_bps", "out"))
def _handle_backtest(config: ConfigOption = None, **options: Any) -> JsonObject:
    """Forecast past prices, trade on the forecasts, and report whether that paid after costs."""
    from morrow.cli.commands.evaluation import run_and_report

    return run_and_report(build_settings(options, config), include_trading=True)


@app.command("walkforward", rich_help_panel=TESTING_PANEL, epilog=LIST_HINT)
@add_json_option
@add_options(
    *SETTINGS_GROUPS,
    featured=(*COMMON_OPTIONS, "out"),
    excluded=TradingSettings.model_fields.keys() - {"fill"},
)
def _handle_walkforward(config: ConfigOption = None, **options: Any) -> JsonObject:
    """Forecast past prices and report how accurate the forecasts were, without trading."""
    from morrow.cli.commands.evaluation import run_and_report

    return run_and_report(build_settings(options, config), include_trading=False)


@app.command("sweep", rich_help_panel=TESTING_PANEL, epilog=LIST_HINT)
@add_options(*SETTINGS_GROUPS, featured=(*COMMON_OPTIONS, "strategy", "out"))
def _handle_sweep(
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=A,B",
            help="A setting and the values to try, as in rebalance=daily,weekly. Repeat the option for more "
            "settings. Write a list in brackets, as in horizons=[1,5],[20], and a hyperparameter as "
            "set.hidden=32,64.",
        ),
    ] = None,
    config: ConfigOption = None,
    **options: Any,
) -> None:
    """Backtest every combination of some settings, and judge them allowing for all the tries."""
    from morrow.cli.commands.sweep import show_sweep

    show_sweep(vary or [], options, config)


@app.command("forecast", rich_help_panel=FINISHED_RUN_PANEL, epilog=UNLISTED_OPTIONS_HINT)
@add_json_option
@add_live_data_options
def _handle_forecast(
    run: Annotated[Path, typer.Argument(help="The directory of a finished backtest or walk-forward.")],
    predictor: RunPredictorOption = None,
    forecasts: ForecastsOption = None,
    out: Annotated[Path | None, typer.Option(help="Also write the table to this new CSV file.")] = None,
    **options: Any,
) -> JsonObject:
    """Forecast each stock's next close, and show how the earlier live forecasts have done.

    The run's own data and settings are used again, except for the options that you give here.
    """
    from morrow.cli.commands.forecast import show_forecast

    return show_forecast(run, options | ({"forecasts": forecasts} if forecasts else {}), predictor, out)


@app.command("orders", rich_help_panel=FINISHED_RUN_PANEL, epilog=UNLISTED_OPTIONS_HINT)
@add_json_option
@add_live_data_options
def _handle_orders(
    run: Annotated[Path, typer.Argument(help="The directory of a finished backtest.")],
    holdings: Annotated[
        Path | None,
        typer.Option(
            help="A file of what you hold, with the columns symbol,shares and a CASH row. "
            "Default: the run's starting cash."
        ),
    ] = None,
    predictor: RunPredictorOption = None,
    strategy: RunStrategyOption = None,
    forecasts: ForecastsOption = None,
    shares: ShareBasisOption = None,
    rebalance_now: Annotated[
        bool,
        typer.Option(
            "--rebalance-now", help="Move the holdings to today's targets, even between rebalancings."
        ),
    ] = False,
    out: Annotated[
        Path | None, typer.Option(help="A new CSV file for the orders. Default: one in RUN/orders.")
    ] = None,
    **options: Any,
) -> JsonObject:
    """List the orders for the next trading day. Nothing is sent to a broker.

    The run's own data and settings are used again, except for the options that you give here.
    """
    from morrow.cli.commands.orders import show_orders

    return show_orders(
        run,
        options | ({"forecasts": forecasts} if forecasts else {}),
        holdings,
        shares,
        predictor,
        strategy,
        out,
        rebalance_now,
    )


@app.command("live", rich_help_panel=FINISHED_RUN_PANEL, epilog=UNLISTED_OPTIONS_HINT)
@add_json_option
@add_live_data_options
def _handle_live(
    run: Annotated[Path, typer.Argument(help="The directory of a finished backtest.")],
    fills: Annotated[
        Path | None, typer.Option(help="Your broker's export of trades. They replace the simulated fills.")
    ] = None,
    holdings: Annotated[
        Path | None,
        typer.Option(
            help="Start the account at the data's last bar from this file of what you hold. "
            "Default: start at the run's last bar, with its cash."
        ),
    ] = None,
    predictor: RunPredictorOption = None,
    strategy: RunStrategyOption = None,
    forecasts: ForecastsOption = None,
    shares: ShareBasisOption = None,
    **options: Any,
) -> JsonObject:
    """Advance the run's paper account over every new bar, and list the next orders.

    If a session has closed since the last bar, no orders are listed and the exit status is 3.

    The run's own data and settings are used again, except for the options that you give here.
    """
    from morrow.cli.commands.live import show_account

    options |= {"forecasts": forecasts} if forecasts else {}
    return show_account(
        run, holdings=holdings, fills=fills, shares=shares, predictor=predictor, strategy=strategy, **options
    )


@app.command("compare", rich_help_panel=FINISHED_RUN_PANEL)
@add_json_option
def _handle_compare(
    runs: Annotated[
        list[Path],
        typer.Argument(help="The directories of two or more runs. The others are tested against the first."),
    ],
    out: Annotated[
        Path | None, typer.Option(help="A new HTML file for the comparison. Default: one in ./runs.")
    ] = None,
) -> JsonObject:
    """Set saved runs side by side, and test whether their differences could be luck."""
    from morrow.cli.commands.compare import show_comparison

    return show_comparison(runs, out)


@app.command("audit", rich_help_panel=TESTING_PANEL, epilog=LIST_HINT)
@add_options(
    *SETTINGS_GROUPS,
    featured=("data", "tickers", "predictor", "strategy"),
    excluded=("out", "seeds", "tries", "ablate"),
)
def _handle_audit(
    config: ConfigOption = None,
    cuts: Annotated[
        int, typer.Option(min=1, max=100, help="The number of dates after which the data is altered.")
    ] = 3,
    **options: Any,
) -> None:
    """Check that no predictor or strategy uses data from the future.

    The exit status is 1 if one does. Unlike the other commands, this one defaults to --budget quick.
    """
    from morrow.cli.commands.evaluation import audit_and_report

    settings = build_settings(options, config)
    if "budget" not in settings.model_fields_set:
        settings = settings.model_copy(update={"budget": "quick"})
    if not audit_and_report(settings, cuts):
        raise typer.Exit(1)


@app.command("reproduce", rich_help_panel=TOOLS_PANEL, epilog=LIST_HINT)
@add_options(
    DataSettings,
    ModelSettings,
    RuntimeSettings,
    featured=("data", "tickers", "budget", "out"),
    excluded=("protocol", "per_stock", "features", "set", "drop_inputs", "add_inputs"),
)
def _handle_reproduce(
    study: Annotated[str, typer.Argument(help="The study to run: birnn, fastrnn, cgm, anfis or optimisers.")],
    seed: Annotated[int, typer.Option(help="The seed of every random choice.")] = 0,
    seeds: Annotated[
        int | None,
        typer.Option(help="The number of seeds to run and pool. Default: 1, or for optimisers 15."),
    ] = None,
    tuner: Annotated[
        list[str] | None,
        typer.Option(help="A tuner to test against the paper's on the same model: a name, or file.py:Name."),
    ] = None,
    **options: Any,
) -> None:
    """Repeat a paper's study, and show its figures beside ours and the naive forecast's."""
    from morrow.cli.commands.reproduce import show_study

    options |= {"seed": seed} if seeds is None else {"seed": seed, "seeds": seeds}
    show_study(study, validate_settings(Settings, options), tuner or ())


@app.command("data", rich_help_panel=TOOLS_PANEL)
@add_options(DataSettings, featured=("tickers",), excluded=("data",))
def _handle_data(
    path: Annotated[
        list[str] | None,
        typer.Argument(help="The price files or directories to read. Default: the built-in sample."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write the adjusted bars to this CSV file.")] = None,
    **options: Any,
) -> None:
    """Show how your price files are read, and what is repaired in them."""
    from morrow.cli.commands.data import show_data
    from morrow.runtime.cache import DiskCache

    show_data(validate_settings(DataSettings, options | {"data": path or ()}), DiskCache(), out)


@app.command("simulate", rich_help_panel=TOOLS_PANEL)
@add_options(SimulationSettings)
def _handle_simulate(
    out: Annotated[Path, typer.Argument(help="A new or empty directory for the market.")], **options: Any
) -> None:
    """Write a simulated market whose best possible forecast is known."""
    from morrow.cli.commands.utilities import simulate_and_report

    simulate_and_report(validate_settings(SimulationSettings, options), out)


@app.command("list", rich_help_panel=TOOLS_PANEL)
def _handle_list() -> None:
    """List the built-in predictors, tuners, strategies and inputs."""
    from morrow.cli.commands.utilities import show_registries

    show_registries()


@app.command("cache", rich_help_panel=TOOLS_PANEL)
def _handle_cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete everything in the cache.")] = False,
) -> None:
    """Show where the cache is and how large it is, or clear it."""
    from morrow.cli.commands.utilities import show_cache

    show_cache(clear)
