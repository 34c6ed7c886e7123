from .bars import Bars, iter_asset_bars
from .emd import compute_trailing_modes
from .feature_table import FeatureTable
from .indicators import Indicator, make_exog_indicators
from .labels import Target, build_labels
from .name_matching import is_feature_listed, list_droppable_features
from .sample_index import SampleIndex
from .samples import Samples

__all__ = [
    "Bars",
    "FeatureTable",
    "Indicator",
    "SampleIndex",
    "Samples",
    "Target",
    "build_labels",
    "compute_trailing_modes",
    "is_feature_listed",
    "iter_asset_bars",
    "list_droppable_features",
    "make_exog_indicators",
]
