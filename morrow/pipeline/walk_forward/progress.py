"""Progress accounting for a walk-forward. Work is measured in full trainings."""

from collections import defaultdict
from collections.abc import Sequence

from morrow.pipeline.folds import Fold
from morrow.pipeline.walk_forward.tasks import FoldTask, TrainingTask
from morrow.runtime.progress import StageTracker
from predictors.model import Model, TrainingJob


class WalkForwardProgress:
    """Reports one walk-forward over `folds` as one unit of work of `stage`."""

    def __init__(self, stage: StageTracker, folds: Sequence[Fold]) -> None:
        self._stage, self._uncached_folds = stage, set(folds)
        self._completed_fraction = 0.0
        self._scheduled_work: dict[tuple[int, bool], float] = defaultdict(float)
        """The work scheduled so far, by fold number and by whether it is final training."""

    def estimate_task_fractions(self, tasks: Sequence[FoldTask[object]]) -> dict[int, float]:
        """Return the fraction of the walk-forward that each training task in `tasks` is, by index.

        The round's work is divided by cost. The costliest tasks start first, so equal shares would
        overestimate the remaining time.
        """
        training_tasks = {
            task_index: task for task_index, task in enumerate(tasks) if isinstance(task, TrainingTask)
        }
        if not training_tasks:
            return {}
        model, work = tasks[0].model, 0.0
        for task in training_tasks.values():
            task_work = task.model_fraction * sum(_estimate_job_work(model, job) for job in task.jobs)
            self._scheduled_work[task.fold.number, task.jobs[0].is_final] += task_work
            work += task_work
        later_work = sum(self._estimate_later_work(model, fold) for fold in self._uncached_folds)
        round_fraction = work and (1 - self._completed_fraction) * work / (work + later_work)
        costs = {task_index: task.cost or 1 for task_index, task in training_tasks.items()}
        total_cost = sum(costs.values())
        return {task_index: round_fraction * cost / total_cost for task_index, cost in costs.items()}

    def _estimate_later_work(self, model: Model, fold: Fold) -> float:
        """Return the work that `fold` has yet to schedule, which includes its ensemble after any search."""
        budget, is_tuning_fold = model.training_budget, fold.start_index == fold.tuning_index
        is_warm_start = model.supports_warm_start and not is_tuning_fold
        final_work = budget.ensemble_size * (budget.refit_fraction if is_warm_start else 1)
        if scheduled_final_work := self._scheduled_work[fold.number, True]:
            return max(0, final_work - scheduled_final_work)
        search_work = _estimate_search_work(model) if is_tuning_fold else 0
        return final_work + max(0, search_work - self._scheduled_work[fold.number, False])

    def record_cached_fold(self, fold: Fold) -> None:
        """Record `fold` as loaded from the cache."""
        self.record_work((1 - self._completed_fraction) / len(self._uncached_folds), is_cached=True)
        self._uncached_folds.remove(fold)

    def record_completion(self) -> None:
        """Record any remaining work as done, without affecting the estimated speed."""
        self.record_work(max(0, 1 - self._completed_fraction), is_cached=True)

    def record_work(self, fraction: float, is_cached: bool) -> None:
        """Record `fraction` of the walk-forward as done. With `is_cached` it does not affect the speed."""
        self._completed_fraction += fraction
        (self._stage.skip_work if is_cached else self._stage.complete_work)(fraction)


def _estimate_search_work(model: Model) -> float:
    """Return the work of one model's hyperparameter search."""
    budget = model.training_budget
    if model.tunes_weights or not model.tuner:
        return 0
    # A search with nothing to win stops early, so about half of its candidates are expected.
    screening_count = (
        budget.candidate_count * budget.screening_run_count * (1 if model.uses_paper_schedule else 0.5)
    )
    search_work = screening_count * _estimate_scoring_work(model, budget.screening_fraction)
    finalist_work = (budget.finalist_count - 1) * model.uses_paper_schedule
    return search_work + finalist_work


def _estimate_job_work(model: Model, job: TrainingJob) -> float:
    """Return the work of `job`, as a fraction of a full training."""
    if job.is_complete_fit:
        return job.budget_fraction / (2 if model.has_factor_stage else 1)
    return _estimate_scoring_work(model, job.budget_fraction)


def _estimate_scoring_work(model: Model, budget_fraction: float) -> float:
    """Return the work of scoring a candidate after `budget_fraction` of its training."""
    if model.has_factor_stage:  # One copy of the factor layers, without the window layers.
        return budget_fraction / (2 * model.training_budget.factor_ensemble_size)
    # Full training often stops early, and screening never does.
    return 2 * budget_fraction if model.uses_network_trainer else 1
