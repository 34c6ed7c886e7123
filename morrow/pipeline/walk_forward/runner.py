"""Run a walk-forward's tasks on the workers, reusing cached results."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import cast

from datafeeds.common.errors import report_plugin_errors
from morrow.pipeline.folds import Fold
from morrow.pipeline.walk_forward.progress import WalkForwardProgress
from morrow.pipeline.walk_forward.results import FoldResult
from morrow.pipeline.walk_forward.storage import NamedArrays, WalkForwardCache, read_header, read_models
from morrow.pipeline.walk_forward.tasks import (
    FoldTask,
    PredictionTask,
    TaskCoroutine,
    TrainingTask,
    run_tasks,
)
from morrow.pipeline.walk_forward.walk import PopulationsBySymbol, WalkForward
from morrow.runtime.pool import SingleThreadWorkers
from predictors.coroutines import gather_requests, run_coroutine
from predictors.model import FitResult
from predictors.workers import InProcessWorkers, Workers

_BATCHES_PER_WORKER, _MAX_BATCH_SIZE = 4, 32


@dataclass(frozen=True)
class WalkForwardRunner:
    """Drives the coroutines of a `WalkForward`, and executes the tasks that they yield."""

    walk_forward: WalkForward
    workers: Workers
    cache: WalkForwardCache
    progress: WalkForwardProgress
    saved_model: NamedArrays
    """A finished run's last models, which replace the first fold's training. Empty for a new run."""

    def run_folds(self) -> list[FoldResult]:
        """Run every fold, and return the results in order.

        Folds that share a hyperparameter search form a sequential chain of refits. The chains advance
        together to keep all workers busy, except that a tuner's search waits for the previous search.
        """
        chains = [
            list(chain)
            for _, chain in groupby(self.walk_forward.plan.folds, key=lambda fold: fold.tuning_index)
        ]
        populations: list[PopulationsBySymbol] = [{}]
        coroutines = [self._schedule_chain(chain, index, populations) for index, chain in enumerate(chains)]
        with report_plugin_errors():
            results = run_coroutine(self._execute_tasks, gather_requests(coroutines))
        self.progress.record_completion()
        return [result for chain in results for result in chain]

    def _schedule_chain(
        self, folds: list[Fold], chain_index: int, populations: list[PopulationsBySymbol]
    ) -> TaskCoroutine[list[FoldResult]]:
        """Schedule `folds` in order, each from the cache or from the previous fold's models.

        A search starts from `populations[chain_index]`, and appends its own for the next chain.
        """
        has_tuner = bool(self.walk_forward.predictor.tuner)
        while has_tuner and len(populations) <= chain_index:
            yield []
        results: list[FoldResult] = []
        for fold in folds:
            if result := self.cache.load_fold(fold):
                self.progress.record_cached_fold(fold)
            else:
                result = yield from self._schedule_fold(
                    fold, results[-1] if results else None, populations[chain_index * has_tuner]
                )
                plan, model = self.walk_forward.plan, self.walk_forward.model
                is_extendable = model.has_serializable_state and (fold == plan.folds[-1] or plan.is_audit)
                self.cache.store_fold(fold, result, is_extendable)
            if not results:
                populations.append({symbol: entry.population for symbol, entry in result.models.items()})
            # Keep only the latest fold's models: the weights of thousands of folds would exhaust memory.
            results[-1:] = [*(replace(previous, models={}) for previous in results[-1:]), result]
        return results

    def _schedule_fold(
        self, fold: Fold, previous: FoldResult | None, populations: PopulationsBySymbol
    ) -> TaskCoroutine[FoldResult]:
        """Return the coroutine that resumes, extends or trains `fold`."""
        if self.saved_model and fold == self.walk_forward.plan.folds[0]:
            return self.walk_forward.resume_fold(
                fold, tuple(read_header(self.saved_model)["inputs"]), read_models(self.saved_model)
            )
        if partial_result := self.cache.load_partial_fold(fold):
            self.progress.record_cached_fold(fold)
            return self.walk_forward.extend_fold(fold, partial_result)
        return self.walk_forward.schedule_fold(fold, previous, populations)

    def _execute_tasks(self, tasks: list[FoldTask[object]]) -> list[object]:
        """Return the results of `tasks` in order, loading and storing training results in the cache."""
        results: dict[int, object] = {}
        fractions = self.progress.estimate_task_fractions(tasks)
        for task_index, task in enumerate(tasks):
            if isinstance(task, TrainingTask) and (fits := self.cache.load_fits(task)):
                results[task_index] = fits
                self.progress.record_work(fractions[task_index], is_cached=True)
        uncached_tasks = {index: task for index, task in enumerate(tasks) if index not in results}
        for task_index, result in self._dispatch_tasks(uncached_tasks):
            results[task_index] = result
            if isinstance(task := tasks[task_index], TrainingTask):
                self.cache.store_fits(task, cast(list[FitResult], result))
                self.progress.record_work(fractions[task_index], is_cached=False)
        return [results[task_index] for task_index in range(len(tasks))]

    def _dispatch_tasks(self, tasks: dict[int, FoldTask[object]]) -> Iterator[tuple[int, object]]:
        """Yield `(index, result)` for each of `tasks` as its batch completes.

        Only this process uses a local GPU, since each worker's CUDA context would take GPU memory. It also
        runs a resumed walk-forward's predictions, which take less time than starting a worker.
        """
        if not tasks:
            return
        uses_local_gpu = (
            self.walk_forward.model.device == "cuda" and not self.walk_forward.plan.settings.cluster
        )
        is_daily_forecast = self.walk_forward.is_resumed and all(
            isinstance(task, PredictionTask) for task in tasks.values()
        )
        workers = SingleThreadWorkers() if is_daily_forecast else self.workers
        workers = InProcessWorkers() if uses_local_gpu else workers
        batches = batch_tasks(tasks, workers.max_concurrency)
        table = self.walk_forward.get_table_for_tasks([*tasks.values()])
        for batch_index, results in workers.map_unordered(
            run_tasks, table, [[*batch.values()] for batch in batches]
        ):
            yield from zip(batches[batch_index], results, strict=True)


def batch_tasks(
    tasks: Mapping[int, FoldTask[object]], worker_count: int
) -> list[dict[int, FoldTask[object]]]:
    """Group `tasks`, keyed by index, into batches for `worker_count` workers. No result depends on it.

    The costliest tasks come first, so that none runs alone at the end. Per-stock tasks share a batch,
    because most take less time to run than to send to a worker.
    """
    small_indices = [
        task_index for task_index, task in tasks.items() if task.model.per_stock and not _get_task_cost(task)
    ]
    large_indices = sorted(
        tasks.keys() - small_indices, key=lambda task_index: (-_get_task_cost(tasks[task_index]), task_index)
    )
    batch_size = min(max(1, len(small_indices) // (_BATCHES_PER_WORKER * worker_count)), _MAX_BATCH_SIZE)
    batches = [[task_index] for task_index in large_indices] + [
        small_indices[start : start + batch_size] for start in range(0, len(small_indices), batch_size)
    ]
    return [{task_index: tasks[task_index] for task_index in batch} for batch in batches]


def _get_task_cost(task: FoldTask[object]) -> float:
    return task.cost if isinstance(task, TrainingTask) else 0
