"""The wheel, as a user gets it. Building needs an index, so only `make wheel-test` runs this."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from zipfile import ZipFile

import pytest

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "-q", "--disable-pip-version-check"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    # From a copy, since setuptools would also pack whatever an earlier build left in build/.
    copy = tmp_path_factory.mktemp("checkout")
    for name in ("pairmine", "benchmarks", "docs", "examples", "tests"):
        shutil.copytree(ROOT / name, copy / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", copy / "dist", copy], check=True)
    (wheel,) = (copy / "dist").iterdir()
    return wheel


def test_it_holds_every_file_of_the_package_and_nothing_else(wheel):
    with ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {
        file.relative_to(ROOT).as_posix()
        for file in (ROOT / "pairmine").rglob("[!.]*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    assert "pairmine/py.typed" in packed


def test_the_installed_copy_runs_the_demo(wheel, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    subprocess.run([*PIP, "--python", home, "install", "--no-deps", wheel], check=True)
    # This lends our dependencies but not our editable install, whose own .pth file goes unread.
    (site,) = home.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    demo = subprocess.run(
        [home / "bin/pairmine", "demo", "-o", "out"],
        env=os.environ | {"PYTHONVERBOSE": "1"},  # names the file behind every import
        capture_output=True,
        text=True,
    )
    assert demo.returncode == 0, re.sub(r"(?m)^(#|import ).*\n", "", demo.stderr)
    assert "worst group" in demo.stdout
    assert "<html" in Path("out/report.html").read_text(encoding="utf-8")
    assert str(site / "pairmine/mining") in demo.stderr
    assert f"{ROOT}/pairmine/" not in demo.stderr
