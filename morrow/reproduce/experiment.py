"""Trains and scores a paper's models under its protocol: a walk-forward with a single fold."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from datafeeds.common.calendars import format_timestamp
from datafeeds.common.errors import DataError
from datafeeds.load import load_market
from datafeeds.market import DataNote, Market
from morrow.formatting import format_p_clause
from morrow.metrics.convergence import compute_convergence
from morrow.metrics.paired import OTHER_TUNER, UNTUNED, map_tuned_models, run_matches
from morrow.metrics.seeds import Repeats, average_seeds
from morrow.pipeline.folds import MIN_HISTORY_BARS
from morrow.pipeline.plan import Plan, make_plan
from morrow.pipeline.stages import PipelineOutput, run_pipeline
from morrow.pipeline.walk_forward.notes import compute_out_of_range_fraction
from morrow.reproduce.tables import CONVERGENCE_TITLE, StudyResult, average_errors, build_deviation_table
from morrow.results.tables import Results
from morrow.runtime.context import RuntimeContext
from morrow.scoring.score import score_run
from morrow.settings import Settings
from morrow.settings.catalogue import parse_predictors
from morrow.verdict.evidence import format_tuner_finding
from predictors.build_features import build_feature_table
from predictors.inputs.sample_index import SampleIndex
from predictors.inputs.samples import Samples
from predictors.registry import NAIVE
from predictors.settings import MIN_TRAINING_BARS

NEVER_REFIT_BARS = 10**9
EXCLUDED_RULE = "left out"


def build_paper_plan(
    settings: Settings, predictors: Sequence[str], train_fraction: float, runtime: RuntimeContext
) -> Plan:
    """Return a plan for the paper protocol: one fold, scaled price levels and a model for each asset.

    Assets with too few bars on either side of the split are excluded, with a note.

    Args:
        settings: The user's settings, which select the data and the budget.
        predictors: Predictor names. The first is the paper's proposed model.
        train_fraction: The fraction of the bars before the split, which is one date for all assets.
        runtime: Supplies the cache.
    """
    market = load_market(settings, runtime.cache)
    split_index = int(len(market) * train_fraction)
    testable_symbols = _select_testable_symbols(market, split_index)
    protocol_settings = {
        "protocol": "paper",
        "per_stock": True,
        "refit_every": NEVER_REFIT_BARS,
        "retune_every": NEVER_REFIT_BARS,
        "predictor": tuple(predictors),
        "test_start": format_timestamp(market.dates[split_index]),
    }
    plan = make_plan(
        settings.model_copy(update=protocol_settings), runtime.cache, include_trading=False, market=market
    )
    # The walk-forward would give untestable assets the naive forecast, and score it as the model's.
    reason = "too few bars before the split, or none to forecast after it"
    exclusion_notes = [
        DataNote(symbol, EXCLUDED_RULE, reason) for symbol in market.symbols if symbol not in testable_symbols
    ]
    return replace(
        plan,
        market=replace(
            plan.market.select_symbols(testable_symbols), notes=(*plan.market.notes, *exclusion_notes)
        ),
    )


def compute_out_of_range_fractions(plan: Plan, runtime: RuntimeContext) -> pd.Series:
    """Return, by symbol, the fraction of test targets outside [0, 1] under the first model of `plan`.

    `runtime` supplies the workers and the cache that build the features.
    """
    model, (fold,) = plan.predictors[0].build_model(plan.settings), plan.folds
    table = build_feature_table(plan.conditions, model, runtime.pool, runtime.cache)
    table = table.scale_as_of(fold.start_index)
    fractions = {}
    for symbol in plan.market.symbols:
        test_samples = Samples.select_labelled_between(table, symbol, fold.start_index, fold.end_index)
        fractions[symbol] = compute_out_of_range_fraction(test_samples.uncentred_targets)
    return pd.Series(fractions)


def _select_testable_symbols(market: Market, split_index: int) -> tuple[str, ...]:
    """Return the symbols with enough labels by `split_index` and some after it, or raise `DataError`."""
    sample_index = SampleIndex.from_market(market)
    train_counts = sample_index.count_labelled_as_of(split_index)
    is_testable = (train_counts >= MIN_TRAINING_BARS) & (
        sample_index.count_labelled_as_of(len(market) - 1) > train_counts + 1
    )
    if not is_testable.any():
        raise DataError(
            f"The paper's split falls on {format_timestamp(market.dates[split_index])}, and no stock has "
            f"{MIN_HISTORY_BARS} bars by then and some to forecast after it. "
            "Give a longer history, or change --start or --end."
        )
    return tuple(symbol for symbol, is_kept in zip(market.symbols, is_testable, strict=True) if is_kept)


@dataclass(frozen=True, eq=False)
class PaperExperiment:
    """A paper's models, trained and scored on its train/test split."""

    plan: Plan
    pipeline_output: PipelineOutput
    results: Results
    out_of_range_fractions: pd.Series
    """By symbol, the fraction of scaled test targets outside [0, 1]."""
    proposed: Sequence[str]
    """The predictors with the tuners that the paper proposes. They share one model."""
    added: Sequence[str]
    """The predictors that combine that model with the user's tuners."""

    @classmethod
    def run_models(
        cls,
        settings: Settings,
        predictors: Sequence[str],
        train_fraction: float,
        runtime: RuntimeContext,
        tuners: Sequence[str] = (),
        proposed: Sequence[str] = (),
    ) -> PaperExperiment:
        """Train `predictors` on the first `train_fraction` of the bars, and score them on the rest.

        `settings` selects the data and the budget, and `runtime` supplies the workers and the cache. Each of
        the user's `tuners` also tunes the model of the `proposed` predictors (default: the first).
        """
        proposed = proposed or predictors[:1]
        references = tuple(f"{proposed[0].rpartition('-')[0]}-{tuner}" for tuner in dict.fromkeys(tuners))
        references = tuple(reference for reference in references if reference not in predictors)
        plan = build_paper_plan(settings, [*predictors, *references], train_fraction, runtime)
        output = run_pipeline(plan, runtime, include_trading=False)
        added = [predictor.name for predictor in parse_predictors(references)]
        return cls(
            plan, output, score_run(output), compute_out_of_range_fractions(plan, runtime), proposed, added
        )

    @property
    def repeats(self) -> Repeats:
        """The predictor of each additional seed, by that seed's name."""
        return self.pipeline_output.repeats

    @property
    def seed_errors(self) -> pd.DataFrame:
        """Every metric, by predictor and symbol, with rows for each seed and without the pooled rows."""
        accuracy = self.results.accuracy
        return accuracy[accuracy.duplicated("predictor")].set_index(["predictor", "symbol"])

    @property
    def errors(self) -> pd.DataFrame:
        """The mean of `seed_errors` over seeds."""
        return average_errors(self.seed_errors, self.repeats)

    def build_study_result(
        self, tables: Mapping[str, pd.DataFrame], notes: Sequence[str], seed_errors: pd.DataFrame
    ) -> StudyResult:
        """Return the paper-specific `tables` and `notes`, plus those that are common to all studies.

        `seed_errors` holds the paper's metrics by predictor and symbol, with rows for each seed.
        """
        tuner_tests, range_table = self._run_tuner_tests(), self._build_range_table()
        deviations = build_deviation_table(seed_errors, self.repeats) if self.repeats else pd.DataFrame()
        tuner_table = tuner_tests.set_index(["predictor", "rival", "measure"])[["gain", "t", "p_adjusted"]]
        common_tables = {
            "Seeds (the paper's metrics, as means over stocks)": deviations,
            "Tuners (against the paper's on the same model; a positive gain is better)": tuner_table,
            CONVERGENCE_TITLE: self._build_convergence_table(),
            "Range (targets outside 0 to 1, and each model's RMSE over the naive one)": range_table,
            "Verdict (all stocks' log returns against the naive forecast)": self._build_significance_table(),
        }
        sentences = [
            *self._describe_setup(),
            *notes,
            *self._describe_added_tuners(tuner_tests),
            self._format_verdict(),
        ]
        filled_tables = {title: table for title, table in common_tables.items() if len(table)}
        return StudyResult(self.plan.settings, {**tables, **filled_tables}, sentences)

    def _run_tuner_tests(self) -> pd.DataFrame:
        """Test every other predictor of the proposed model against the proposed ones."""
        models, model = map_tuned_models(self.results), self.proposed[0].rpartition("-")[0]
        matches = [
            (name, rival, OTHER_TUNER if name in models else UNTUNED)
            for index, rival in enumerate(self.proposed)
            for name in self.results.predictors
            if models.get(name, name) == model and name not in self.proposed[: index + 1]
        ]
        return run_matches(self.results, matches)

    def _describe_added_tuners(self, tests: pd.DataFrame) -> Iterator[str]:
        """Yield a sentence on each of the `tests` between a user's tuner and one of the paper's."""
        for (name, rival), rows in tests[tests["predictor"].isin(self.added)].groupby(["predictor", "rival"]):
            p_value = rows["p_adjusted"].min()
            evidence = "" if pd.isna(p_value) else f" (corrected {format_p_clause(p_value)})"
            yield f"Out of sample, {name} {format_tuner_finding(rows)} the paper's {rival}{evidence}."
        if self.added and not self.repeats:
            yield "That holds for one seed. Add --seeds 5 to allow for the chance in a search."

    def _build_convergence_table(self) -> pd.DataFrame:
        """Return the best score so far by model, tuned predictor and number of evaluations."""
        models, curves = (
            map_tuned_models(self.results),
            compute_convergence(self.results.trials, self.repeats),
        )
        return pd.concat(
            {(models[name], name): curve for name, curve in curves.items()}, names=["problem", "method"]
        )

    def _build_range_table(self) -> pd.DataFrame:
        """Return, by symbol, the out-of-range fraction and each model's RMSE over the naive forecast's."""
        rmse = self.errors["rmse"]
        ratios = {name: rmse[name] / rmse[NAIVE] for name in self.results.beats_naive}
        return pd.DataFrame({"outside": self.out_of_range_fractions, **ratios}).rename_axis("symbol")

    def _build_significance_table(self) -> pd.DataFrame:
        """Return each model's pooled accuracy and its Diebold-Mariano test against the naive forecast."""
        tests = self.results.significance.set_index("predictor")[["p_adjusted", "beats_naive"]]
        return (
            average_seeds(self.results).pooled_accuracy[["rmse_vs_naive", "hit_rate"]].join(tests).drop(NAIVE)
        )

    def _describe_setup(self) -> list[str]:
        """Return sentences on the data, the split, the excluded assets and the main model's notes."""
        market = self.plan.market
        sentences = [note.detail for note in market.notes if note.rule == "sample"]
        start, split, end = (
            format_timestamp(market.dates[index]) for index in (0, self.plan.test_start_index, -1)
        )
        sentences.append(
            f"Trained on {start} to {split} and tested to {end}, at the {self.plan.settings.budget} budget. "
            "The paper's figures come from its own data."
        )
        if self.repeats:
            sentences.append(
                f"Our figures are means over {self.plan.settings.seeds} seeds, which all tests pool."
            )
        if exclusion_notes := [note for note in market.notes if note.rule == EXCLUDED_RULE]:
            sentences.append(
                f"Left out {', '.join(note.symbol for note in exclusion_notes)}: {exclusion_notes[0].detail}."
            )
        main_prediction = self.pipeline_output.predictions[0]
        return sentences + [f"{main_prediction.forecasts.predictor} {note}" for note in main_prediction.notes]

    def _format_verdict(self) -> str:
        """Return a sentence that names the models that beat the naive forecast significantly."""
        winners = [name for name, beats in self.results.beats_naive.items() if beats]
        test_description = "(Diebold-Mariano at 5%, corrected for the number of models)"
        if winners:
            return f"Only these beat the naive forecast {test_description}: {', '.join(winners)}."
        return f"No model beat the naive forecast {test_description}."
