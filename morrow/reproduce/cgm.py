"""The CGM paper's comparison of three sets of inputs, stock by stock."""

from collections.abc import Sequence

from morrow.reproduce.experiment import PaperExperiment
from morrow.reproduce.tables import StudyResult, compare_with_published, sort_by_symbol
from morrow.runtime.context import RuntimeContext
from morrow.settings import Settings

TRAIN_FRACTION = 0.9  # of 7:2:1; the model holds out the two tenths that validate
MODELS = ("cgm-nas", "imf-cgm-nas", "tf-imf-cgm-nas")
METRICS = ["rmse", "mae", "mape"]
PUBLISHED_FIGURES = {
    "paper NYSE": {"cgm-nas": (3.93, 2.83, 0.038)},
    "paper NSE": {"cgm-nas": (30.36, 22.5, 0.027)},
}
NOTES = (
    "cgm-nas is the paper's TF-CGM, which it ranks first; its text quotes no figures for the other two.",
    "RMSE and MAE are in each stock's currency, so only MAPE compares with the paper's.",
    "Each window is scaled by its own range, which the sigmoid output cannot leave.",
)


def run_study(settings: Settings, runtime: RuntimeContext, tuners: Sequence[str] = ()) -> StudyResult:
    """Compare the three CGM variants on the data in `settings`, using `runtime`, plus `tuners`."""
    experiment = PaperExperiment.run_models(settings, MODELS, TRAIN_FRACTION, runtime, tuners)
    errors = experiment.errors[METRICS]
    tables = {
        "Errors by stock": sort_by_symbol(errors),
        "Mean errors over stocks": compare_with_published(
            errors, [*MODELS, *experiment.added], PUBLISHED_FIGURES
        ),
    }
    return experiment.build_study_result(tables, NOTES, experiment.seed_errors[METRICS])
