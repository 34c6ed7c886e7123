from .allocation import allocate_portfolio
from .limits import PortfolioLimits, fill_greedily
from .problem import AllocationProblem, SolveError
from .risk import FactorRiskModel, estimate_risk

__all__ = [
    "AllocationProblem",
    "FactorRiskModel",
    "PortfolioLimits",
    "SolveError",
    "allocate_portfolio",
    "estimate_risk",
    "fill_greedily",
]
