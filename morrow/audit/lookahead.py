"""Detects look-ahead bias: perturbs the data after a cutoff, reruns, and compares earlier outputs.

A rerun reuses the unperturbed run's results where other reruns test them:
- What is dated up to the previous cutoff has been shown not to depend on any later data.
- Training up to the cutoff is tested on the truncated data, so the scrambled rerun reuses any stored model.
  A plug-in is retrained at the first cutoff, because truncation may leave a whole-series maximum unchanged.
A difference is reported only if a rerun without any reuse confirms it.
"""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from datafeeds.common.cache import Cache, NullCache
from datafeeds.common.calendars import format_timestamp
from datafeeds.cross_section import FULL_CROSS_SECTION_SIZE
from morrow.audit.correlations import check_return_correlations
from morrow.audit.finding import AuditFinding
from morrow.audit.outputs import collect_outputs, describe_first_difference
from morrow.audit.perturbations import scramble_plan, truncate_plan
from morrow.pipeline.memory import limit_jobs_to_memory
from morrow.pipeline.plan import Plan
from morrow.pipeline.stages import PipelineOutput, run_pipeline
from morrow.pipeline.trading import dry_run_strategies
from morrow.pipeline.walk_forward.storage import FOLD_KEY, MODELS_KEY
from morrow.runtime.cache import DiskCache
from morrow.runtime.context import RuntimeContext
from morrow.runtime.progress import ProgressDisplay
from morrow.settings.plugins import is_plugin
from strategies.rebalancing.plugins import LookAheadError


def audit_plan(plan: Plan, runtime: RuntimeContext, cutoff_count: int) -> Iterator[AuditFinding]:
    """Yield the findings of a look-ahead audit of `plan`, run on the workers of `runtime`.

    The data is scrambled, and then truncated, after each of `cutoff_count` evenly spaced test dates.
    The audit stops at the first output that changes on or before a cutoff.
    """
    limit_jobs_to_memory(plan, runtime, include_trading=True)
    try:
        dry_run_strategies(plan)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            baseline_cache = DiskCache(plan.settings.cache_gb, directory=Path(directory))
            yield from _run_perturbation_tests(plan, runtime, cutoff_count, baseline_cache)
    except LookAheadError as error:
        yield AuditFinding(True, str(error))


def _run_perturbation_tests(
    plan: Plan, runtime: RuntimeContext, cutoff_count: int, baseline_cache: Cache
) -> Iterator[AuditFinding]:
    """Yield a finding for each perturbed run. A repeat run distinguishes a leak from nondeterminism."""
    end_index = max(plan.test_start_index, len(plan.market) - 2)
    spaced_indices = np.linspace(plan.test_start_index, end_index, cutoff_count, endpoint=False)
    cutoff_indices = np.unique(spaced_indices.astype(int)).tolist()
    plan, no_reuse = (
        replace(plan, audit_end_index=cutoff_indices[-1]),
        _AuditCache(runtime.cache, NullCache()),
    )
    has_plugin_model = any(is_plugin(predictor.model) for predictor in plan.predictors)

    def run_plan(audited_plan: Plan, cache: Cache) -> PipelineOutput:
        quiet_runtime = RuntimeContext(runtime.pool, cache, ProgressDisplay(quiet=True))
        return run_pipeline(audited_plan, quiet_runtime, include_trading=True)

    def find_difference(audited_plan: Plan, cache: Cache, cutoff_index: int) -> str:
        output = run_plan(replace(audited_plan, audit_end_index=cutoff_index), cache)
        cutoff_date = plan.market.dates[cutoff_index]
        return describe_first_difference(baseline, collect_outputs(output, cutoff_index), cutoff_date)

    with runtime.progress.track_stage("Auditing", 1 + 2 * len(cutoff_indices)) as stage:
        output = run_plan(plan, _AuditCache(runtime.cache, baseline_cache, is_recording=True))
        baseline = collect_outputs(output, cutoff_indices[-1])
        stage.complete_work(1)
        yield from check_return_correlations(output)
        del output
        for previous_index, cutoff_index in zip([-1, *cutoff_indices], cutoff_indices, strict=False):
            for perturbation in ("scrambled", "deleted"):
                if perturbation == "scrambled":
                    perturbed = scramble_plan(plan, cutoff_index)
                    rerun_plan = _shorten_broad_plan(perturbed, cutoff_index)
                    models_index = -1 if has_plugin_model and previous_index < 0 else cutoff_index
                else:
                    rerun_plan = perturbed = truncate_plan(plan, cutoff_index, runtime.cache)
                    models_index = previous_index
                cache = _AuditCache(runtime.cache, baseline_cache, previous_index, models_index)
                difference = find_difference(rerun_plan, cache, cutoff_index) and find_difference(
                    perturbed, no_reuse, cutoff_index
                )
                del perturbed, rerun_plan
                stage.complete_work(1)
                cutoff_date = format_timestamp(plan.market.dates[cutoff_index])
                description = f"With everything after {cutoff_date} {perturbation}"
                if not difference:
                    yield AuditFinding(False, f"{description}, nothing up to that date moved.")
                    continue
                if find_difference(plan, no_reuse, cutoff_indices[-1]):
                    message = f"Two runs on the same data differ: {difference}. Seed every random choice."
                    yield AuditFinding(True, message)
                else:
                    yield AuditFinding(True, f"{description}, {difference}.")
                return


def _shorten_broad_plan(plan: Plan, cutoff_index: int) -> Plan:
    """Return the scrambled `plan` without the work that a broad universe at `cutoff_index` makes redundant.

    That is the updates after the cutoff, and the built-in strategies. They are tested on the truncated
    data, where so many assets cannot all keep their weights by coincidence.
    """
    market = plan.market
    if (
        market.member[cutoff_index] & np.isfinite(market.close[cutoff_index])
    ).sum() < FULL_CROSS_SECTION_SIZE:
        return plan
    *folds, last_fold = plan.folds
    end_index = next(
        part.end_index for part in last_fold.split_at_updates() if part.end_index >= cutoff_index
    )
    settings = plan.settings.model_copy(update={"strategy": tuple(filter(is_plugin, plan.settings.strategy))})
    return replace(plan, settings=settings, folds=[*folds, replace(last_fold, end_index=end_index)])


@dataclass(frozen=True)
class _AuditCache:
    """Limits what a run may reuse, because the keys of cached results assume that there is no look-ahead.

    Attributes:
        user_cache: Serves only EMD decompositions.
        baseline_cache: The results of the unperturbed run, which stores them if `is_recording`.
        max_fold_index: A fold may be reused if it ends by this bar.
        max_models_index: Models may be reused if they were trained by this bar.
    """

    user_cache: Cache
    baseline_cache: Cache
    max_fold_index: int = -1
    max_models_index: int = -1
    is_recording: bool = False

    def load(self, key: str) -> dict[str, np.ndarray] | None:
        """Return the arrays under `key` if they may be reused, and None otherwise."""
        kind, *parts = key.split("/")
        max_index = {FOLD_KEY: self.max_fold_index, MODELS_KEY: self.max_models_index}.get(kind)
        if max_index is not None and int(parts[0]) <= max_index:
            return self.baseline_cache.load(key)
        return self.user_cache.load(key) if kind == "emd" else None

    def store(self, key: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Store `arrays` under `key` if they are a decomposition, or an unperturbed fold or model."""
        if key.startswith("emd/"):
            self.user_cache.store(key, arrays)
        elif self.is_recording and key.startswith((FOLD_KEY, MODELS_KEY)):
            self.baseline_cache.store(key, arrays)
