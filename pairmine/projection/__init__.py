"""Learning the map W from pairs, and the head on its output."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pairmine.projection.debiaser import Debiaser

__all__ = ["Debiaser"]


def __getattr__(name: str) -> Any:
    """The estimator brings in scikit-learn, which applying a saved model does not need."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.debiaser"), name)
