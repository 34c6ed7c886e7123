from .accuracy import (
    RealizedOutcomes,
    build_accuracy_table,
    build_fold_table,
    compute_price_metrics,
    compute_realized_outcomes,
    compute_return_metrics,
)
from .active import build_active_table
from .assumptions import compute_assumption_metrics
from .attribution import build_attribution_tables
from .capacity import compute_capacity
from .convergence import compute_convergence
from .frames import concatenate_tables, prepend_labels
from .frontier import build_frontier_table
from .inference import adjust_holm, run_mean_test
from .intervals import compute_half_widths
from .paired import build_paired_table, list_ablations, map_tuned_models
from .performance import (
    bootstrap_accounts,
    build_comparison_table,
    build_cost_table,
    build_performance_table,
    compute_sharpe_at_cost,
    correct_comparisons,
)
from .positions import PositionHistory
from .returns import (
    ReturnSeries,
    build_account_returns,
    build_index_returns,
    compute_drawdown,
    compute_simple_returns,
    compute_volatility,
)
from .round_trips import build_round_trips
from .seeds import average_seeds, build_seed_table
from .sharpe import bootstrap_sharpe_ratios, compute_bootstrap_interval, compute_deflated_sharpes
from .signal import build_signal_tables
from .signal_groups import build_group_signal_table
from .significance import build_significance_table
from .skill import add_skill_tests, compute_next_close_timing

__all__ = [
    "PositionHistory",
    "RealizedOutcomes",
    "ReturnSeries",
    "add_skill_tests",
    "adjust_holm",
    "average_seeds",
    "bootstrap_accounts",
    "bootstrap_sharpe_ratios",
    "build_account_returns",
    "build_accuracy_table",
    "build_active_table",
    "build_attribution_tables",
    "build_comparison_table",
    "build_cost_table",
    "build_fold_table",
    "build_frontier_table",
    "build_group_signal_table",
    "build_index_returns",
    "build_paired_table",
    "build_performance_table",
    "build_round_trips",
    "build_seed_table",
    "build_signal_tables",
    "build_significance_table",
    "compute_assumption_metrics",
    "compute_bootstrap_interval",
    "compute_capacity",
    "compute_convergence",
    "compute_deflated_sharpes",
    "compute_drawdown",
    "compute_half_widths",
    "compute_next_close_timing",
    "compute_price_metrics",
    "compute_realized_outcomes",
    "compute_return_metrics",
    "compute_sharpe_at_cost",
    "compute_simple_returns",
    "compute_volatility",
    "concatenate_tables",
    "correct_comparisons",
    "list_ablations",
    "map_tuned_models",
    "prepend_labels",
    "run_mean_test",
]
