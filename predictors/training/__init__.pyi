from .backend import use_single_thread
from .batches import Batch, iter_ordered_batches
from .factor_network import FactorNetwork
from .network import MultiHorizonNetwork, Network, get_default_optimizer_params
from .optimiser import StackOptimiser
from .stack import StackHyperparameters

__all__ = [
    "Batch",
    "FactorNetwork",
    "MultiHorizonNetwork",
    "Network",
    "StackHyperparameters",
    "StackOptimiser",
    "get_default_optimizer_params",
    "iter_ordered_batches",
    "use_single_thread",
]
