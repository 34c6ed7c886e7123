"""The FastRNN paper's Tables 4 and 5: three FastRNNs and a GAN, on scaled prices."""

from collections.abc import Sequence

import pandas as pd

from morrow.reproduce.experiment import PaperExperiment
from morrow.reproduce.tables import (
    SCALING_DESCRIPTION,
    StudyResult,
    average_errors,
    compare_with_published,
    compute_scaled_errors,
    sort_by_symbol,
)
from morrow.runtime.context import RuntimeContext
from morrow.settings import Settings

TRAIN_FRACTION = 0.9
METRICS = ["mse", "rmse", "mae", "mape"]
PROPOSED = ("fastrnn-sho", "fastrnn-hoa")
TABLE_4 = {
    "fastrnn": [
        (0.0094, 0.097, 0.0842, 0.1238),
        (0.0005, 0.0227, 0.0185, 0.1646),
        (0.0115, 0.1071, 0.0601, 0.2918),
        (0.0003, 0.0185, 0.0161, 0.2408),
        (0.0002, 0.0127, 0.0114, 0.2504),
    ],
    "fastrnn-hoa": [
        (0.0042, 0.0645, 0.0459, 0.0664),
        (0.0001, 0.0097, 0.0077, 0.0714),
        (0.0084, 0.0915, 0.0474, 0.2223),
        (0.0001, 0.0077, 0.0063, 0.0959),
        (0.0004, 0.0208, 0.0198, 0.4343),
    ],
    "fastrnn-sho": [
        (0.0034, 0.0579, 0.0397, 0.0585),
        (0.0001, 0.0098, 0.008, 0.071),
        (0.0087, 0.0935, 0.0472, 0.2298),
        (0.0006, 0.0248, 0.0237, 0.359),
        (0.00004, 0.00632, 0.00511, 0.11167),
    ],
    "gan": [
        (0.0046, 0.068, 0.0562, 0.0802),
        (0.0001, 0.0096, 0.0079, 0.0738),
        (0.0121, 0.1099, 0.0749, 0.4605),
        (0.00003, 0.00589, 0.00484, 0.07752),
        (0.00004, 0.0062, 0.00529, 0.10775),
    ],
}
"""For each model, its five unnamed firms. Table 5 is their mean."""


def run_study(settings: Settings, runtime: RuntimeContext, tuners: Sequence[str] = ()) -> StudyResult:
    """Reproduce Tables 4 and 5 on the data in `settings`, using `runtime`, plus `tuners`."""
    models = list(TABLE_4)
    experiment = PaperExperiment.run_models(settings, models, TRAIN_FRACTION, runtime, tuners, PROPOSED)
    seed_errors = compute_scaled_errors(experiment.results.forecasts, experiment.plan.market)[METRICS]
    errors = average_errors(seed_errors, experiment.repeats)
    published = build_published_table()
    published_means = {model: published.loc[model].mean().tolist() for model in models}
    tables = {
        "Table 4 (errors by stock, then the paper's firms)": pd.concat(
            [sort_by_symbol(errors), sort_by_symbol(published)]
        ),
        "Table 5 (mean errors over stocks)": compare_with_published(
            errors, [*models, *experiment.added], {"paper": published_means}
        ),
    }
    return experiment.build_study_result(
        tables, [f"Tables 4 and 5 are on prices {SCALING_DESCRIPTION}."], seed_errors
    )


def build_published_table() -> pd.DataFrame:
    """Return the paper's Table 4, with a row for each (predictor, firm) and a column for each metric."""
    firms = {
        (model, f"paper's firm {number}"): figures
        for model, model_figures in TABLE_4.items()
        for number, figures in enumerate(model_figures, 1)
    }
    index = pd.MultiIndex.from_tuples(firms, names=["predictor", "symbol"])
    return pd.DataFrame(firms.values(), index, METRICS)
