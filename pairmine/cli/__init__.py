"""The command line. Each command is a thin shell over one Python call."""

from pairmine.cli import compare, data, images, mining, models  # noqa: F401  (they add commands)
from pairmine.cli.shell import app


def main() -> None:
    app(prog_name="pairmine")
