"""Optuna's TPE over plain PyTorch, in two processes, with or without Hyperband."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import optuna
import torch
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from benchmarks.measure import Measurement, measure_call, serve_measurement
from benchmarks.peers.pytorch_models import CORE_COUNT, BiRNN, FastRNN, open_warm_pool, train_model

optuna.logging.set_verbosity(optuna.logging.ERROR)


def suggest_hyperparameter(trial: optuna.Trial, name: str, axis: dict) -> object:
    """Sample the hyperparameter `name` in `trial`. `axis` holds the fields of its Morrow range."""
    if "options" in axis:
        return trial.suggest_categorical(name, axis["options"])
    return trial.suggest_float(name, **axis) if "log" in axis else trial.suggest_int(name, **axis)


def run_trials(
    journal: str,
    data: str,
    model: str,
    space: dict,
    fixed: dict,
    candidates: int,
    epochs: int,
    prune: bool,
    seed: int,
) -> tuple[float, float]:
    """Run trials in one process; return the best validation error and its oracle correlation.

    Args:
        journal: The path of the shared Optuna journal.
        data: The path of the .npz file of samples.
        model: "fastrnn" or "birnn".
        space: The fields of each searched hyperparameter's range.
        fixed: The default hyperparameters.
        candidates: The total number of trials over all processes.
        epochs: The maximum number of epochs per trial.
        prune: Whether to prune with Hyperband.
        seed: The seed of this process.
    """
    arrays, results = dict(np.load(data)), []
    torch.manual_seed(seed)

    def evaluate_trial(trial: optuna.Trial) -> float:
        def report_epoch(error: float, epoch: int) -> None:
            trial.report(error, epoch)
            if trial.should_prune():
                raise optuna.TrialPruned

        hyperparameters = fixed | {
            name: suggest_hyperparameter(trial, name, axis) for name, axis in space.items()
        }
        network = {"fastrnn": FastRNN, "birnn": BiRNN}[model](arrays["train_x"].shape[2], hyperparameters)
        error, forecasts = train_model(network, arrays, hyperparameters, epochs, report_epoch)
        results.append((error, np.corrcoef(forecasts, arrays["oracle"])[0, 1]))
        return error

    pruner = optuna.pruners.HyperbandPruner(1, epochs) if prune else optuna.pruners.NopPruner()
    storage, sampler = JournalStorage(JournalFileBackend(journal)), optuna.samplers.TPESampler(seed=seed)
    study = optuna.load_study(study_name="search", storage=storage, sampler=sampler, pruner=pruner)
    while len(study.trials) < candidates:
        study.optimize(evaluate_trial, 1)
    return min(results, default=(np.inf, np.nan))


def measure_peer(seed: int, initial_trial: dict | None, **trial_arguments: object) -> Measurement:
    """Time a search seeded by `seed` that starts at `initial_trial`, if it is given.

    `trial_arguments` are passed to `run_trials`.
    """
    with tempfile.TemporaryDirectory() as temporary_directory, open_warm_pool() as pool:
        journal = str(Path(temporary_directory) / "journal")
        study = optuna.create_study(study_name="search", storage=JournalStorage(JournalFileBackend(journal)))
        if initial_trial:
            study.enqueue_trial(initial_trial)
        run_worker = partial(run_trials, journal, **trial_arguments)
        return measure_call(
            lambda: min(
                future.result()
                for future in [
                    pool.submit(run_worker, seed=CORE_COUNT * seed + core) for core in range(CORE_COUNT)
                ]
            )[1]
        )


if __name__ == "__main__":
    serve_measurement(measure_peer)
