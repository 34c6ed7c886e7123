from .run_comparison import compare

__all__ = ["compare"]
