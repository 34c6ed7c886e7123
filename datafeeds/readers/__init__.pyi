from .benchmark import load_benchmark
from .exogenous import load_exog
from .external_forecasts import ExternalForecasts, read_forecasts
from .fills import read_fills
from .holdings import Holdings, read_holdings
from .risk_free import load_risk_free
from .sectors import load_sectors
from .universe import load_membership

__all__ = [
    "ExternalForecasts",
    "Holdings",
    "load_benchmark",
    "load_exog",
    "load_membership",
    "load_risk_free",
    "load_sectors",
    "read_fills",
    "read_forecasts",
    "read_holdings",
]
