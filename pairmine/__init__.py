"""Mine the pairs that a frozen encoder confuses, and unlearn the shortcut behind them."""

import lazy_loader

# The exports are listed in __init__.pyi and load on first use, so `--help` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
