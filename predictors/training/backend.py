"""PyTorch, imported on first use, and the modes that it runs in.

The main process builds models and schedules their jobs, but only its workers train them. The import would
cost it 2 seconds and 0.5 GB. Python 3.15's `lazy import` does the same. `importlib.util.LazyLoader` does not,
since SciPy inspects any `torch` that it finds in `sys.modules`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["Tensor", "functional", "torch", "use_inference_mode", "use_single_thread"]


class _LazyModule:
    """A proxy that imports the module `module_name` when an attribute is first read."""

    def __init__(self, module_name: str) -> None:
        self._module_name = module_name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Introspection, as by `copy` or `inspect`, imports nothing.
            raise AttributeError(name)
        return vars(self).setdefault(name, getattr(import_module(self._module_name), name))


if TYPE_CHECKING:
    import torch
    from torch.nn import functional
else:
    torch, functional = _LazyModule("torch"), _LazyModule("torch.nn.functional")

type Tensor = torch.Tensor


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Run torch on one thread, with subnormal floats flushed to zero, inside the context.

    Parallelism is across tasks, not within a matrix product, and subnormals would slow every step.
    """
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(thread_count)


@contextmanager
def use_inference_mode() -> Iterator[None]:
    """Enter `torch.inference_mode`. As a decorator, this imports torch only when the function is called."""
    with torch.inference_mode():
        yield
