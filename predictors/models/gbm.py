"""LightGBM gradient-boosted trees."""

from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter

import lightgbm
import numpy as np

from predictors.inputs.samples import Samples
from predictors.model import Model, Settings
from tuners.space import Integer, Real

_MAX_TREES, _EARLY_STOPPING_ROUNDS = 500, 30
_BINNING_SAMPLE_COUNT = 20_000
_MAX_LEAF_COUNT = 2**17  # LightGBM's upper bound for `num_leaves`
_BINNING_PARAMS = {"max_bin": 31, "feature_pre_filter": False, "verbose": -1}
_TRAINING_PARAMS = {"num_threads": 1, "deterministic": True, "force_col_wise": True, "bagging_freq": 5}
FeatureGetter = Callable[[Samples], np.ndarray]


class BoostedTrees(Model):
    """One LightGBM booster for each output, stopped early on the validation samples."""

    reads_factors = learns_horizons = holds_out_validation = True
    window = 5
    fixed: Settings = {"learning_rate": 0.05, "max_depth": 4, "min_samples_leaf": 100, "max_features": 0.5}
    space = {
        "learning_rate": Real(0.02, 0.3, log=True),
        "max_depth": Integer(2, 6),
        "min_samples_leaf": Integer(20, 400),
        "max_features": Real(0.2, 1),
    }
    param_upper_bounds = {"max_features": 1}

    def fit(self, past: Samples, settings: Settings, seed: int) -> list[str]:
        """Return a booster for each output, trained on `past` with hyperparameters `settings` and `seed`.

        The boosters are model strings. Deserializing a `Booster` would start OpenMP threads in the main
        process, which crash on macOS if PyTorch is loaded.
        """
        splits, data_scale = self.split_samples(past), self.data_size.batch_multiplier
        # A larger training set gets deeper trees, larger leaves and more subsampling.
        max_depth = settings["max_depth"] + int(np.log2(data_scale))
        min_leaf_size = settings["min_samples_leaf"] * data_scale
        max_leaf_count = min(len(splits[0]) // max(1, min_leaf_size), _MAX_LEAF_COUNT)
        params = (
            _BINNING_PARAMS
            | _TRAINING_PARAMS
            | {
                "seed": seed % 2**31,
                "learning_rate": settings["learning_rate"],
                "max_depth": max_depth,
                # The default, 31, would limit every depth over 4. LightGBM allocates a histogram per leaf.
                "num_leaves": max(2, min(2**max_depth, max_leaf_count)),
                "min_data_in_leaf": min_leaf_size,
                "feature_fraction": settings["max_features"] / data_scale**0.5,
                "bagging_fraction": data_scale ** (-1 / 3),
            }
        )
        boosters, datasets = [], {}
        for output_index, get_features in enumerate(self._list_feature_getters()):
            if get_features not in datasets:
                bin_reference = lightgbm.Dataset(
                    get_features(splits[0].subsample(_BINNING_SAMPLE_COUNT)), params=params
                )
                datasets[get_features] = [
                    bin_reference.create_valid(
                        _FeatureSequence(split, get_features), params=params
                    ).construct()
                    for split in splits
                ]
            for dataset, split in zip(datasets[get_features], splits, strict=True):
                # A missing label counts as zero, about the mean, so that all horizons share one dataset.
                dataset.set_label(np.nan_to_num(split.all_targets[:, output_index]))
            training, validation = datasets[get_features]
            early_stopping = lightgbm.early_stopping(_EARLY_STOPPING_ROUNDS, verbose=False)
            booster = lightgbm.train(params, training, _MAX_TREES, [validation], callbacks=[early_stopping])
            boosters.append(booster.model_to_string())
        return boosters

    def predict(self, state: list[str], samples: Samples, settings: Settings) -> np.ndarray:
        """Apply the boosters `state` to `samples`, giving (samples, outputs). `settings` is unused."""
        outputs = [
            np.concatenate(
                [booster.predict(get_features(chunk), num_threads=1) for chunk in samples.chunks()]
            )
            for booster, get_features in zip(
                map(_load_booster, state), self._list_feature_getters(), strict=True
            )
        ]
        return np.column_stack(outputs)

    def _list_feature_getters(self) -> list[FeatureGetter]:
        """Return each output's feature getter. As in the networks, the next close excludes the factors."""
        return [attrgetter("flat_windows"), *[attrgetter("features")] * len(self.target.horizons)]


@lru_cache(maxsize=16)
def _load_booster(model_string: str) -> lightgbm.Booster:
    """Parse `model_string`. The result is cached, since permutation importance predicts repeatedly."""
    return lightgbm.Booster(model_str=model_string)


class _FeatureSequence(lightgbm.Sequence):
    """Gives LightGBM the feature rows in slices, so that only its binned copy holds all of them."""

    def __init__(self, samples: Samples, get_features: FeatureGetter) -> None:
        self._samples, self._get_features = samples, get_features

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int | slice | list[int]) -> np.ndarray:
        assert isinstance(index, slice), (
            "Expected a slice: LightGBM reads single rows only to choose bins, which the reference gives."
        )
        return self._get_features(self._samples[index])
