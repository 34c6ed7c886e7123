"""The hyperparameter search, driven by synthetic scores."""

import json
import pkgutil

import numpy as np
import pytest

from predictors.budget import DataSize
from predictors.model import FitResult, Model
from predictors.models.birnn import BiRNN
from predictors.models.fastrnn import FastRNN
from predictors.registry import MODELS
from predictors.settings import ModelSettings
from predictors.tuning.search import HyperparameterSearch
from tuners.msoa import MSOA
from tuners.random_search import RandomSearch
from tuners.space import Choice, Real


def run_search(coroutine, compute_score, noise=0):
    """Return each round's jobs, and the fitted ensemble. Each final fit's state is its job.

    A candidate's difference from the defaults, which come first, has the standard error `noise`.
    """
    rounds, fits = [], None
    while True:
        try:
            rounds.append(coroutine.send(fits))
        except StopIteration as stop:
            return rounds, stop.value
        fits = []
        for job in rounds[-1]:
            score, deviation = (
                compute_score(job),
                noise * (job.hyperparameters != rounds[0][0].hyperparameters),
            )
            state = job if job.is_final else None
            fits.append(FitResult(score, job.sample_count, state, [], [score - deviation, score + deviation]))


def create_search(model_class=FastRNN, tuner=MSOA, data_size=DataSize(10_000, 2000, 5), **options):  # noqa: B008
    model = model_class(ModelSettings(**options), tuner).copy_with_data_size(data_size)
    return HyperparameterSearch(model, None, seed=0, epoch_size=1000)


def list_screened(rounds):
    return [job.hyperparameters for jobs in rounds for job in jobs if not job.is_final]


@pytest.mark.parametrize(("gain", "is_replaced"), [(-0.01, False), (0.019, False), (0.021, True)])
def test_candidate_replaces_defaults_only_beyond_two_standard_errors(gain, is_replaced):
    search = create_search()
    defaults = search.model.fixed
    rounds, ensemble = run_search(
        search.schedule_jobs(None), lambda job: 1 - gain * (job.hyperparameters != defaults), noise=0.01
    )
    final_jobs = [job for jobs in rounds for job in jobs if job.is_final]
    assert sum(job.hyperparameters == defaults for job in final_jobs) == 4
    assert sum(job.hyperparameters != defaults for job in final_jobs) == (4 if is_replaced else gain > 0.01)
    assert [(job.member_index, job.hyperparameters) for job in ensemble.states] == [
        (member_index, ensemble.hyperparameters) for member_index in range(4)
    ]
    assert (ensemble.hyperparameters != defaults) == is_replaced
    (chosen,) = [trial for trial in ensemble.trials if trial["chosen"]]
    assert (chosen["stage"], json.loads(chosen["settings"])) == ("final", ensemble.hyperparameters)


@pytest.mark.parametrize(("options", "generation_count"), [({}, 2), ({"generations": 5}, 5)])
def test_search_without_gain_stops_early_unless_generations_are_set(options, generation_count):
    _, ensemble = run_search(create_search(**options).schedule_jobs(None), lambda job: 1)
    assert max(trial["generation"] for trial in ensemble.trials) + 1 == generation_count


def test_search_continues_while_it_gains():
    scores = iter(np.linspace(1, 0, 1000))
    search = create_search(tuner=RandomSearch)
    rounds, _ = run_search(search.schedule_jobs(None), lambda job: next(scores))
    assert len(list_screened(rounds)) == 1 + search.model.training_budget.candidate_count


class TwoChoiceModel(Model):
    fixed = {"depth": 1, "kind": "a"}
    space = {"depth": Choice((1, 2)), "kind": Choice(("a", "b"))}


def test_no_setting_is_evaluated_twice():
    search = create_search(TwoChoiceModel, RandomSearch, generations=10)
    rounds, ensemble = run_search(search.schedule_jobs(None), lambda job: -job.hyperparameters["depth"])
    assert sorted(tuple(settings.values()) for settings in list_screened(rounds)) == [
        (1, "a"),
        (1, "b"),
        (2, "a"),
        (2, "b"),
    ]
    assert [trial["evaluations"] for trial in ensemble.trials] == [1, 2, 3, 4]
    assert ensemble.hyperparameters["depth"] == 2


def test_tuner_with_small_batches_starts_from_previous_population():
    class OnePoint(RandomSearch):
        def search(self):
            while True:
                yield self.sample_population(1)

    search = create_search(tuner=OnePoint)
    _, first = run_search(search.schedule_jobs(None), lambda job: 1)
    rounds, _ = run_search(search.schedule_jobs(None, first.population), lambda job: 1)
    assert len(list_screened(rounds)) == 1 + 2 * search.model.training_budget.population_size


def test_model_without_defaults_gets_best_candidate():
    class NoDefaults(Model):
        space = {"alpha": Real(0, 1)}

    rounds, ensemble = run_search(
        create_search(NoDefaults).schedule_jobs(None), lambda job: job.hyperparameters["alpha"], noise=9
    )
    assert ensemble.hyperparameters["alpha"] == min(settings["alpha"] for settings in list_screened(rounds))


def test_search_starts_from_best_candidates_of_previous_search():
    search = create_search()
    size = search.model.training_budget.population_size

    def compute_score(job):
        return abs(job.hyperparameters["dropout"] - 0.5)

    first_rounds, first = run_search(search.schedule_jobs(None), compute_score)
    _, refitted = run_search(search.schedule_jobs(first), compute_score)
    second_rounds, _ = run_search(search.schedule_jobs(None, refitted.population), compute_score)
    best = sorted(list_screened(first_rounds)[1:], key=lambda settings: abs(settings["dropout"] - 0.5))
    assert list_screened(second_rounds)[1 : 1 + size] == best[:size]


@pytest.mark.parametrize(
    ("data_size", "options", "paper_count", "added_names"),
    [
        (DataSize(10_000, 2000, 5), {}, 10, "factor_learning_rate factor_l1"),
        (DataSize(40_000, 2000, 20), {}, 10, "factor_learning_rate factor_l1 neutrality rank_weight"),
        (
            DataSize(600_000, 2000, 300),
            {},
            0,
            "factor_learning_rate factor_l1 neutrality rank_weight half_life horizon_decay",
        ),
        (DataSize(600_000, 2000, 300), {"protocol": "paper"}, 11, ""),
    ],
)
def test_search_space_holds_only_hyperparameters_with_an_effect(data_size, options, paper_count, added_names):
    space = create_search(BiRNN, data_size=data_size, **options).model.space
    assert list(space)[paper_count:] == added_names.split()


def test_paper_protocol_screens_equally_and_selects_after_full_training():
    model = BiRNN(ModelSettings(protocol="paper"), MSOA)
    search = HyperparameterSearch(model, None, seed=0, epoch_size=1000)
    rounds, ensemble = run_search(
        search.schedule_jobs(None), lambda job: job.hyperparameters["dropout"] * (-1 if job.is_final else 1)
    )
    screened = [job for jobs in rounds[:-2] for job in jobs]
    assert len(screened) == len({repr(job.hyperparameters) for job in screened}) > 24
    assert len({(job.sample_count, job.seed, job.initial_state, job.is_final) for job in screened}) == 1
    worst_first = sorted(
        (job.hyperparameters for job in screened), key=lambda hyperparameters: -hyperparameters["dropout"]
    )
    best_by_key = {
        (hyperparameters["activation"], hyperparameters["optimiser"]): hyperparameters["dropout"]
        for hyperparameters in worst_first
    }
    best = sorted(best_by_key.values())[: model.training_budget.finalist_count]
    assert [job.hyperparameters["dropout"] for job in rounds[-2]] == best
    assert ensemble.hyperparameters["dropout"] == best[-1]
    assert len({job.seed for job in ensemble.states}) == model.training_budget.ensemble_size
    assert {job.sample_count for job in ensemble.states} == {ensemble.hyperparameters["epochs"] * 1000}

    (refits,), _ = run_search(search.schedule_jobs(ensemble), lambda job: 1)
    assert tuple(job.initial_state for job in refits) == ensemble.states


@pytest.mark.parametrize("budget", ["quick", "standard", "paper"])
@pytest.mark.parametrize("name", MODELS)
def test_every_budget_has_at_least_three_generations(name, budget):
    training_budget = pkgutil.resolve_name(MODELS[name][0])(ModelSettings(budget=budget)).training_budget
    assert training_budget.candidate_count > 2 * training_budget.population_size


def test_search_spaces_and_paper_budget_match_papers():
    fastrnn = FastRNN(ModelSettings(budget="paper", protocol="paper"))
    assert (len(BiRNN(ModelSettings(protocol="paper")).space), len(fastrnn.space)) == (11, 17)
    assert (
        fastrnn.training_budget.population_size,
        fastrnn.training_budget.candidate_count,
        fastrnn.epochs,
    ) == (20, 20 * 50, 100)
    assert (fastrnn.fixed["batch"], fastrnn.fixed["learning_rate"]) == (32, 1e-3)
    assert fastrnn.training_budget.compute_epoch_size(50_000, 1, 0.2, 100) == 40_000


def test_options_override_training_budget():
    training_budget = BiRNN(ModelSettings(population=7, generations=5, epochs=3)).training_budget
    assert (training_budget.population_size, training_budget.candidate_count) == (7, 35)
    assert training_budget.compute_epoch_size(50_000, 1, 0, 100) == 50_000


@pytest.mark.parametrize("budget", ["quick", "standard", "paper"])
def test_birnn_search_starts_from_defaults(budget):
    model = BiRNN(ModelSettings(budget=budget), MSOA)
    first_job, *_ = next(HyperparameterSearch(model, None, seed=0, epoch_size=1000).schedule_jobs(None))
    assert first_job.hyperparameters == pytest.approx(model.fixed)


@pytest.mark.parametrize("networks", [1, 7])
def test_networks_option_sets_ensemble_size(networks):
    search = HyperparameterSearch(
        FastRNN(ModelSettings(networks=networks), MSOA), None, seed=0, epoch_size=1000
    )
    _, ensemble = run_search(search.schedule_jobs(None), lambda job: job.hyperparameters["dropout"])
    assert len({job.seed for job in ensemble.states}) == networks
