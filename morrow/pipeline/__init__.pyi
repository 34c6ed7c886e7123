from .memory import limit_jobs_to_memory
from .plan import Plan, make_plan
from .stages import PipelineOutput, run_pipeline
from .trading import dry_run_strategies, run_backtests

__all__ = [
    "PipelineOutput",
    "Plan",
    "dry_run_strategies",
    "limit_jobs_to_memory",
    "make_plan",
    "run_backtests",
    "run_pipeline",
]
