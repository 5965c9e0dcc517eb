"""The command line. Each command is a thin shell over one Python call."""

from pairmine.cli import data, models  # noqa: F401  (they add commands)
from pairmine.cli.shell import app
from pairmine.runtime.machine import keep_to_the_quota, spare_the_collector


def main() -> None:
    keep_to_the_quota()
    spare_the_collector()
    app(prog_name="pairmine")
