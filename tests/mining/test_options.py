import inspect
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from planted import clustered

import pairmine
from pairmine import Debiaser, PairmineError, estimate_mining, mine_pairs
from pairmine.mining.options import Options

DOCUMENTED = {"push_pairs": None, "push_above": None, "neighbors": None, "pull_below": None}
DOCUMENTED |= {"engine": "auto", "recall": 0.99, "memory": None, "device": "auto"}


@pytest.mark.parametrize("taker", [mine_pairs, estimate_mining, Debiaser])
def test_signatures_show_every_option_with_its_default(taker):
    shown = {name: each.default for name, each in inspect.signature(taker).parameters.items()}
    assert DOCUMENTED.items() <= shown.items()


def test_help_explains_every_option():
    assert all(f"{each.name}: " in mine_pairs.__doc__ for each in fields(Options))


def test_a_misspelt_option_is_refused():
    with pytest.raises(PairmineError, match="no option 'neighbours'"):
        mine_pairs(*clustered(20), neighbours=3)
    with pytest.raises(TypeError, match="no parameter 'neighbours'"):
        Debiaser(neighbours=3)


@pytest.mark.parametrize("name", ["engine", "recall", "device", "seed"])
def test_none_is_refused_where_it_means_nothing(name):
    with pytest.raises(PairmineError, match=name):
        Options(**{name: None})


def test_values_become_plain_ones_that_a_manifest_can_hold():
    options = Options(push_pairs=np.int8(5), pull_below=np.float32(0.5), memory="1.5k")
    values = options.push_pairs, options.pull_below, options.memory
    assert [(type(value), value) for value in values] == [(int, 5), (float, 0.5), (int, 1536)]


@pytest.mark.slow
def test_a_new_field_reaches_the_commands_the_calls_and_the_manifest(tmp_path):
    copy = shutil.copytree(Path(pairmine.__file__).parent, tmp_path / "pairmine")
    source, anchor = copy / "mining" / "options.py", "    pull_below: float"
    field = '    novel: int | None = option(None, checked_count, "Quite new.", SELECTION)\n'
    source.write_text(source.read_text().replace(anchor, field + anchor))
    script = """if True:
        import numpy, pairmine, typer.main, pairmine.cli
        commands = typer.main.get_command(pairmine.cli.app).commands
        taken = [p for name in ("mine", "fit", "run") for p in commands[name].params]
        print([p.help for p in taken if p.name == "novel"])
        print(pairmine.Debiaser(novel=2)._settings().mining["novel"])
        print(pairmine.mine_pairs(numpy.eye(4), [0, 0, 1, 1]).info["selection"]["novel"])
    """
    said = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert said.splitlines() == [str(["Quite new."] * 3), "2", "None"]
