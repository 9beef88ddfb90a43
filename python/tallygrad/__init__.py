"""Tells whether a PyTorch loop leaks, who holds the memory, and on which line. See docs/pytorch.md."""

from .holders import who_holds
from .monitor import GrowthMonitor, assert_no_growth, check_growth
from .report import Finding, GrowthReport

__all__ = ["Finding", "GrowthMonitor", "GrowthReport", "assert_no_growth", "check_growth", "who_holds"]


def load_ipython_extension(shell: object) -> None:
    """`%load_ext tallygrad` calls this."""
    from .notebook import register

    register(shell)
