"""Hyperparameter search: screen candidates, compare the best with the defaults, and train an ensemble."""

import json
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from datafeeds.market import POOLED_SYMBOL
from predictors.coroutines import BatchCoroutine
from predictors.model import FitResult, Model, Settings, TrainingJob
from predictors.scoring import compute_gain_error
from tuners.base import Tuner
from tuners.space import Real, decode, encode

type JobCoroutine[Result] = BatchCoroutine[TrainingJob, FitResult, Result]
"""Yields batches of training jobs, is sent their results in the same order, and returns `Result`."""
type Trial = dict[str, Any]
"""One row of `trials.csv`, without its `fold` column."""
type Population = Sequence[Mapping[str, float]]
"""Points of a tuner's cube, as coordinates by hyperparameter name."""

_REPLACEMENT_STANDARD_ERRORS = 2
"""A candidate replaces the defaults if it beats them by this many standard errors of the difference."""
_PROGRESS_STANDARD_ERRORS, _STALL_GENERATIONS = 1, 2
"""A search stops once this many generations have gained less than this many standard errors."""
_SIGNIFICANT_DIGITS = 3


@dataclass(frozen=True)
class FittedEnsemble:
    """A trained per-stock or pooled model: its hyperparameters, and one state per ensemble member."""

    hyperparameters: Settings
    states: tuple[Any, ...]
    population: Population = ()
    """The best points of the search that chose the hyperparameters. The next search starts from them."""
    trials: list[Trial] = field(default_factory=list)


class _Candidate(NamedTuple):
    """Hyperparameters and the result of training with them."""

    hyperparameters: Settings
    fit: FitResult
    generation: int = 0
    trial_index: int = 0
    point: Mapping[str, float] | None = None

    def has_lower_score(self, other: _Candidate, standard_errors: float) -> bool:
        """Return whether its score is lower than that of `other` by more than `standard_errors`."""
        noise = compute_gain_error(self.fit.jackknife_scores, other.fit.jackknife_scores)
        return other.fit.score - self.fit.score > standard_errors * noise


@dataclass(frozen=True)
class HyperparameterSearch:
    """Schedules the training jobs of one per-stock or pooled model in one fold. It has no data access."""

    model: Model
    symbol: str | None
    seed: int
    epoch_size: int
    """The number of samples in one epoch."""

    def schedule_jobs(
        self, previous: FittedEnsemble | None, population: Population = ()
    ) -> JobCoroutine[FittedEnsemble]:
        """Return a coroutine that yields training jobs and returns the fitted ensemble.

        It refits the `previous` fold's ensemble. If that is `None`, it searches for hyperparameters,
        starting from the last search's `population`.
        """
        if self.model.tunes_weights:
            return self._tune_weights()
        return self._search_and_train(population) if previous is None else self._refit_ensemble(previous)

    def _search_and_train(self, population: Population) -> JobCoroutine[FittedEnsemble]:
        """Select hyperparameters, if there is a tuner, and train the ensemble from a cold start."""
        model, budget = self.model, self.model.training_budget
        ensemble, fits = FittedEnsemble(model.fixed, ()), []
        default_fits: list[FitResult] = []
        if model.tuner and model.space:
            screened = yield from self._screen_candidates(self._create_tuner(model.tuner, population))
            finalists = self._select_finalists(screened)
            trials = [self._create_trial(entry, "screen", entry.trial_index + 1) for entry in screened]
            # Other models are screened after a full training, and a factor stage keeps no finalist's weights.
            if model.uses_network_trainer and len(finalists) > model.has_factor_stage:
                finalists, default_fits = yield from self._train_finalists(finalists)
                trials += [self._create_trial(entry, "final", len(screened)) for entry in finalists]
            winner = self._select_winner(finalists)
            next(row for row in reversed(trials) if row["trial"] == winner.trial_index)["chosen"] = True
            points = [entry.point for entry in sorted(screened, key=_get_score) if entry.point]
            ensemble = FittedEnsemble(winner.hyperparameters, (), points[: budget.population_size], trials)
            if winner.fit.state is not None:
                fits = [winner.fit, *(default_fits if winner is finalists[0] else [])]
        if len(fits) < budget.ensemble_size:
            member_indices = range(len(fits), budget.ensemble_size)
            jobs = [self._create_job(ensemble.hyperparameters, index) for index in member_indices]
            fits += yield from self._train_members(jobs)
        return replace(ensemble, states=tuple(fit.state for fit in fits))

    def _train_members(self, jobs: list[TrainingJob]) -> JobCoroutine[list[FitResult]]:
        """Train the ensemble members `jobs`, after their factor layers if the model has a factor stage.

        The copies of those layers are independent, so each is a job that can run in parallel with the others.
        """
        if self.model.has_factor_stage:
            copy_count = self.model.training_budget.factor_ensemble_size
            fits = yield [
                replace(job, factor_copy_index=index) for job in jobs for index in range(copy_count)
            ]
            jobs = [
                replace(job, frozen_state=_concatenate_states(copy_fits))
                for job, copy_fits in zip(jobs, batched(fits, copy_count, strict=True), strict=True)
            ]
        return (yield jobs)

    def _train_finalists(
        self, finalists: list[_Candidate]
    ) -> JobCoroutine[tuple[list[_Candidate], list[FitResult]]]:
        """Return `finalists` after a full training, and the later ensemble members of the defaults, if any.

        The defaults nearly always win, and their members cost less in one batch with the finalists.
        """
        model, is_final = self.model, not self.model.has_factor_stage
        jobs = [replace(self._create_job(entry.hyperparameters, 0), is_final=is_final) for entry in finalists]
        if is_final and self._uses_default_baseline:
            member_indices = range(1, model.training_budget.ensemble_size)
            jobs += [self._create_job(model.fixed, member_index) for member_index in member_indices]
        fits = yield jobs
        trained = [entry._replace(fit=fit) for entry, fit in zip(finalists, fits, strict=False)]
        return trained, [*fits[len(finalists) :]]

    def _create_tuner(self, tuner_class: type[Tuner], population: Population) -> Tuner:
        """Return a tuner whose first points are the defaults, if the model starts there, and `population`."""
        model, budget = self.model, self.model.training_budget
        points = [encode(model.space, model.fixed).tolist()] if model.starts_search_from_defaults else []
        for coordinates in population:
            if (point := [coordinates.get(name, 0) for name in model.space]) not in points:
                points.append(point)
        start = np.array(points[: budget.population_size]) if points else None
        return tuner_class(
            len(model.space), budget.population_size, budget.candidate_count, self._derive_seed(0), start
        )

    def _screen_candidates(self, tuner: Tuner) -> JobCoroutine[list[_Candidate]]:
        """Run `tuner`, and return each distinct candidate with its score, after the defaults.

        All candidates get the same seeds and sample count.
        """
        model, screened = self.model, dict[str, _Candidate]()
        proposals: list[tuple[Settings, Any]] = [(model.fixed, None)] if self._uses_default_baseline else []
        best_by_generation: list[_Candidate] = []
        while not tuner.done:
            generation, points = len(best_by_generation), tuner.ask()
            proposals += [(self._decode_point(point), point.tolist()) for point in points]
            unscored: dict[str, tuple[Settings, Any]] = {}
            for proposal in proposals:
                if (key := self._get_screening_key(proposal[0])) not in screened:
                    unscored.setdefault(key, proposal)
            fits = yield from self._screen_settings([settings for settings, _ in unscored.values()])
            for (key, (settings, point)), fit in zip(unscored.items(), fits, strict=True):
                coordinates = point and dict(zip(model.space, point, strict=True))
                screened[key] = _Candidate(settings, fit, generation, len(screened), coordinates)
            keys = [self._get_screening_key(settings) for settings, _ in proposals[-len(points) :]]
            tuner.tell(np.array([screened[key].fit.score for key in keys]))
            best_by_generation.append(min(screened.values(), key=_get_score))
            proposals = []
            has_two_generations = tuner.evaluations >= _STALL_GENERATIONS * tuner.population
            if has_two_generations and self._has_stalled(
                [next(iter(screened.values())), *best_by_generation]
            ):
                break
        return list(screened.values())

    def _screen_settings(self, candidates: list[Settings]) -> JobCoroutine[list[FitResult]]:
        """Train each of `candidates` on the screening budget, and return its mean result over the seeds."""
        model, budget = self.model, self.model.training_budget
        epoch_count, run_count = model.options.epochs or model.epochs, budget.screening_run_count
        jobs = [
            replace(
                self._create_job(hyperparameters, run_index),
                sample_count=math.ceil(budget.screening_fraction * epoch_count * self.epoch_size),
                budget_fraction=budget.screening_fraction,
                is_final=False,
            )
            for hyperparameters in candidates
            for run_index in range(run_count)
        ]
        fits = (yield jobs) if jobs else []
        return [_average_fits(fits[start : start + run_count]) for start in range(0, len(fits), run_count)]

    @property
    def _uses_default_baseline(self) -> bool:
        """Whether the defaults are the first candidate, which the others must beat beyond noise.

        The paper protocol takes the best candidate, and a plug-in need not have a default for all of `space`.
        """
        model = self.model
        return model.options.protocol == "default" and model.space.keys() <= model.fixed.keys()

    def _has_stalled(self, best_candidates: list[_Candidate]) -> bool:
        """Return whether to stop, given `best_candidates`: the defaults, then the best by generation."""
        options = self.model.options
        may_stop = self._uses_default_baseline and options.budget != "paper" and not options.generations
        return (
            may_stop
            and len(best_candidates) > _STALL_GENERATIONS
            and not best_candidates[-1].has_lower_score(
                best_candidates[-1 - _STALL_GENERATIONS], _PROGRESS_STANDARD_ERRORS
            )
        )

    def _select_finalists(self, screened: list[_Candidate]) -> list[_Candidate]:
        """Return the defaults, if they are the baseline, and the best of `screened`, one per diversity key.

        If no candidate has beaten the defaults, there is nothing to win, and they are the only finalist.
        """
        defaults = screened[: self._uses_default_baseline]
        if defaults and not any(
            entry.has_lower_score(defaults[0], _PROGRESS_STANDARD_ERRORS) for entry in screened
        ):
            return defaults
        best_by_key: dict[Hashable, _Candidate] = {}
        for candidate in sorted(screened[len(defaults) :], key=_get_score):
            key = self.model.get_diversity_key(candidate.hyperparameters)
            best_by_key.setdefault(candidate.trial_index if self.model.has_factor_stage else key, candidate)
        challenger_count = max(1, self.model.training_budget.finalist_count - len(defaults))
        return [*defaults, *list(best_by_key.values())[:challenger_count]]

    def _select_winner(self, finalists: list[_Candidate]) -> _Candidate:
        """Return the best of `finalists` that beats the first beyond noise, if that one is the baseline."""
        if self._uses_default_baseline:
            defaults = finalists[0]
            finalists = [
                entry for entry in finalists if entry.has_lower_score(defaults, _REPLACEMENT_STANDARD_ERRORS)
            ]
            return min(finalists, key=_get_score, default=defaults)
        return min(finalists, key=_get_score)

    def _decode_point(self, point: np.ndarray) -> Settings:
        """Return all hyperparameters at `point`. Rounding makes nearly equal points one candidate."""
        values = decode(self.model.space, point)
        for name, axis in self.model.space.items():
            if isinstance(axis, Real):
                rounded = float(f"{values[name]:.{_SIGNIFICANT_DIGITS}g}")
                values[name] = min(max(rounded, axis.low), axis.high)
        return {**self.model.fixed, **values}

    def _get_screening_key(self, hyperparameters: Settings) -> str:
        """Return a key that is equal for `hyperparameters` whose screening would be identical."""
        unused_names = self.model.list_unscreened_names(hyperparameters)
        return repr(sorted(item for item in hyperparameters.items() if item[0] not in unused_names))

    def _refit_ensemble(self, previous: FittedEnsemble) -> JobCoroutine[FittedEnsemble]:
        """Retrain with the hyperparameters of `previous`, from its weights where the model allows it.

        A rolling `train_window` rules out a warm start, since the weights reflect bars that have left it.
        """
        budget = self.model.training_budget
        jobs = [self._create_job(previous.hyperparameters, index) for index in range(budget.ensemble_size)]
        if self.model.supports_warm_start and not self.model.options.train_window:
            jobs = [
                replace(
                    job,
                    initial_state=state,
                    sample_count=math.ceil(job.sample_count * budget.refit_fraction),
                    budget_fraction=budget.refit_fraction,
                )
                for job, state in zip(jobs, previous.states, strict=True)
            ]
        fits = yield from self._train_members(jobs)
        return replace(previous, states=tuple(fit.state for fit in fits), trials=[])

    def create_update_jobs(self, ensemble: FittedEnsemble) -> tuple[TrainingJob, ...]:
        """Return the jobs that update each member of `ensemble` on the latest samples."""
        return tuple(
            replace(
                self._create_job(ensemble.hyperparameters, member_index),
                initial_state=state,
                budget_fraction=0,
                is_update=True,
            )
            for member_index, state in enumerate(ensemble.states)
        )

    def _tune_weights(self) -> JobCoroutine[FittedEnsemble]:
        """Schedule one job in which the tuner trains the weights. Each trial is a generation's best score."""
        model, budget = self.model, self.model.training_budget
        (fit,) = yield [self._create_job(model.fixed, 0)]
        trials = [
            self._create_trial(
                _Candidate(model.fixed, replace(fit, score=score), generation, generation),
                "screen",
                min((generation + 1) * budget.population_size, budget.candidate_count),
            )
            for generation, score in enumerate(fit.score_history if model.tuner else [])
        ]
        if trials:
            trials[-1]["chosen"] = True
        return FittedEnsemble(model.fixed, (fit.state,), trials=trials)

    def _create_job(self, hyperparameters: Settings, member_index: int) -> TrainingJob:
        """Return the full-training job of ensemble member `member_index`."""
        epoch_count = self.model.options.epochs or hyperparameters.get("epochs", self.model.epochs)
        return TrainingJob(
            self.symbol,
            hyperparameters,
            self._derive_seed(1 + member_index),
            epoch_count * self.epoch_size,
            member_index=member_index,
        )

    def _derive_seed(self, stream_index: int) -> int:
        """Return a seed for this fold and symbol. `stream_index` is 0 for the tuner, or 1 + member index."""
        entropy = [self.seed, stream_index, *(self.symbol or "").encode()]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0])

    def _create_trial(self, candidate: _Candidate, stage: str, evaluation_count: int) -> Trial:
        """Return the row of `trials.csv` for `candidate` at `stage`, after `evaluation_count` candidates."""
        return {
            "symbol": self.symbol or POOLED_SYMBOL,
            "stage": stage,
            "generation": candidate.generation,
            "trial": candidate.trial_index,
            "settings": json.dumps(candidate.hyperparameters),
            "validation_score": candidate.fit.score,
            "samples": candidate.fit.sample_count,
            "chosen": False,
            "evaluations": evaluation_count,
            "parameter_count": candidate.fit.parameter_count,
        }


def _get_score(candidate: _Candidate) -> float:
    return candidate.fit.score


def _concatenate_states(fits: Sequence[FitResult]) -> dict[str, np.ndarray]:
    """Return the arrays of the states of `fits`, each concatenated along its first axis."""
    return {name: np.concatenate([fit.state[name] for fit in fits]) for name in fits[0].state}


def _average_fits(fits: Sequence[FitResult]) -> FitResult:
    """Return the mean scores of `fits`, the runs of one candidate. A diverged run has no jackknife scores."""
    blocks = zip(*(fit.jackknife_scores for fit in fits), strict=False)
    return replace(fits[0], score=fmean(fit.score for fit in fits), jackknife_scores=[*map(fmean, blocks)])
