"""Run the real walk-forward on an in-memory market, with a minimal budget."""

from datafeeds.common.cache import NullCache
from morrow.pipeline.folds import make_folds
from morrow.pipeline.plan import Plan
from morrow.pipeline.walk_forward.predict import run_predictors
from morrow.runtime.context import RuntimeContext
from morrow.runtime.pool import WorkerPool
from morrow.runtime.progress import ProgressDisplay
from morrow.settings import Settings
from morrow.settings.catalogue import resolve_predictors

MINIMAL_BUDGET = {"budget": "quick", "population": 2, "generations": 3, "epochs": 2}


def run_walk_forward(market, predictor, start_index, cache=None, **options):
    """Return the `WalkForwardResult` of `predictor` on `market`, forecasting from bar `start_index`."""
    settings = Settings(predictor=predictor, **MINIMAL_BUDGET | options)
    folds = make_folds(start_index, len(market), settings.refit_every, settings.retune_every)
    plan = Plan(settings, market, start_index, folds, resolve_predictors(settings))
    with WorkerPool(jobs=1) as pool:
        runtime = RuntimeContext(pool, cache or NullCache(), ProgressDisplay(quiet=True))
        return run_predictors(plan, runtime)[0]
