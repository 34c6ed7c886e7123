from .cross_section import CrossSection, compute_breadth, compute_expanding_means
from .forecasts import Forecasts
from .load import load_market, load_market_with_summaries
from .load_log import ParseSummary
from .market import Benchmark, DataNote, Market
from .settings import DataSettings, is_frame, parse_split_override

__all__ = [
    "Benchmark",
    "CrossSection",
    "DataNote",
    "DataSettings",
    "Forecasts",
    "Market",
    "ParseSummary",
    "compute_breadth",
    "compute_expanding_means",
    "is_frame",
    "load_market",
    "load_market_with_summaries",
    "parse_split_override",
]
