"""Mine the pairs that a frozen encoder confuses, and unlearn the shortcut behind them."""

from importlib import import_module
from typing import Any

# Resolved on first use, so that `pairmine --help` does not wait for torch.
_HOMES = {
    "PairmineError": "errors",
    "Store": "store",
    "open": "store",
    "as_store": "store",
    "import_data": "store",
    "embed": "encode",
    "Pairs": "mining",
    "mine_pairs": "mining",
    "estimate_mining": "mining",
    "Debiaser": "projection",
    "Report": "eval",
    "evaluate": "eval",
    "compare": "eval.baselines.compare",
    "demo": "cli.jobs.run",
    "run": "cli.jobs.run",
    "info": "cli.jobs.info",
    "transform": "cli.jobs.transform",
    "predict": "cli.jobs.predict",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pairmine' has no attribute {name!r}")
    return getattr(import_module(f"pairmine.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
