import html
import json
import os
import re
import shutil
import subprocess

import pytest

CHROMIUM = shutil.which("chromium")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH"),
]

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]
# A notebook with styles of its own, and a script that reports what the frame came to hold.
NOTEBOOK = """<!DOCTYPE html><meta charset="utf-8"><style>h1 { display: none }</style>
<script>
onload = () => {
  const frame = document.querySelector("iframe"), page = frame.contentDocument;
  const all = selector => [...page.querySelectorAll(selector)];
  const box = element => element.getBoundingClientRect();
  const overflows = width => {
    frame.style.width = width + "px";
    return page.documentElement.scrollWidth > width;
  };
  document.querySelector("output").textContent = JSON.stringify({
    overflows: [400, 1200].some(overflows),
    text: page.body.innerText,
    injected: all("script, u, bdi *").length,
    images: all("img").map(image => [image.src.slice(0, 11), image.naturalWidth > 0]),
    sideBySide: all("#pairs .pair").map(pair => {
      const [left, right] = [...pair.querySelectorAll("img")].map(box);
      return left.top == right.top && left.right <= right.left && left.width > 80;
    }),
    notebookWidth: getComputedStyle(document.body).maxWidth,
  });
};
</script><output></output>
"""


@pytest.fixture(scope="module")
def seen(planted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    # The script above may look inside only if the frame shares its origin.
    frame = planted.run._repr_html_().replace("sandbox", 'sandbox="allow-same-origin"', 1)
    file = folder / "notebook.html"
    file.write_text(NOTEBOOK + frame, encoding="utf-8")
    command = [CHROMIUM, *FLAGS, f"--user-data-dir={folder}/profile", "--dump-dom", file.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    return json.loads(html.unescape(re.search("<output>(.*?)</output>", dom, re.DOTALL)[1]))


def test_every_image_is_inline_and_loads(seen):
    assert len(seen["images"]) > 40
    assert {tuple(image) for image in seen["images"]} == {("data:image/", True)}


def test_pairs_lie_side_by_side_and_the_page_fits(seen):
    assert seen["sideBySide"] == [True] * 12
    assert not seen["overflows"]


def test_the_users_text_stays_text(seen, planted):
    assert seen["injected"] == 0
    for text in (*planted.labels, '"><img src=x>502', "<u>place: water&amp;", "worst by <u>third"):
        assert text in seen["text"]


def test_styles_stay_on_their_side_of_the_frame(seen):
    assert "holds a shortcut" in seen["text"]
    assert seen["notebookWidth"] == "none"
