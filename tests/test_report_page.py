"""The report in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest

import neurodyn as nd
from neurodyn_exporters.network import Edge
from small_networks import mlp, spikes

HOSTILE = "</td><script>document.title='run'</script>$\\bad{$"
# Runs in a parent page, since the report's own policy forbids scripts.
PROBE = """<script>onload = () => {
  const page = document.querySelector("iframe").contentDocument, root = page.documentElement;
  document.body.textContent = JSON.stringify({
    first: page.querySelector("main").firstElementChild.innerText,
    headings: [...page.querySelectorAll("h2")].map(h => h.innerText),
    images: [...page.images].map(image => image.naturalWidth),
    scripts: page.scripts.length,
    fetched: page.defaultView.performance.getEntriesByType("resource").length,
    overhang: root.scrollWidth - root.clientWidth,
    text: page.body.innerText,
  });
}</script>"""


@pytest.fixture(scope="module")
def report():
    network, x = mlp(16, 24, 6), spikes((60, 25, 16))
    *others, last = network.nodes
    network = replace(
        network, nodes=(*others, replace(last, name=HOSTILE, inputs=(Edge("fc1"),))), output=HOSTILE
    )
    task = nd.Classification(x, shifted={HOSTILE: x[:, ::-1]}, name=HOSTILE)
    return nd.check(
        network, task, on="float,fixed", target=nd.get_target("loihi2").with_bits(weight=2), sweep=True
    )


def in_browser(report, tmp_path, width):
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    report.save(tmp_path / "report.html")
    page = html.escape((tmp_path / "report.html").read_text())
    (tmp_path / "frame.html").write_text(f'<iframe width="{width}" srcdoc="{page}"></iframe>{PROBE}')
    flags = (
        "headless disable-gpu disable-quic no-first-run disable-background-networking "
        "disable-component-update"
    )
    flags += " disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.run(
        [*command, (tmp_path / "frame.html").as_uri()],
        capture_output=True,
        text=True,
        check=True,
        timeout=120,
    )
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom.stdout, re.DOTALL)[1]))


@pytest.mark.parametrize("width", [380, 1200])
def test_the_page_in_a_browser(report, tmp_path, width):
    seen = in_browser(report, tmp_path, width)
    assert seen["first"].startswith(f"FAIL: {HOSTILE}")
    assert seen["headings"] == [
        "Scores",
        "Float against fixed point",
        "Layers",
        "What the rounding costs",
        "Core use",
        "Cost",
        "Provenance",
    ]
    assert len(seen["images"]) == 3
    assert all(seen["images"])
    assert (seen["scripts"], seen["fetched"], seen["overhang"]) == (0, 0, 0)
    assert "simulation" in seen["text"]


def test_a_control_page_in_a_browser(tmp_path):
    task = nd.Control("neurodyn/CartPole-v0", shifted={HOSTILE: "neurodyn/CartPole-v0"}, episodes=5)
    history = [{"update": 1, "return": 20.0}, {"update": 2, "return": 30.0, "validation": 50.0}]
    seen = in_browser(nd.check(mlp(4, 8, 2), task, on="float,fixed", history=history), tmp_path, 380)
    assert seen["headings"][:3] == ["Scores", "The first episode", "Learning"]
    assert len(seen["images"]) == 5
    assert all(seen["images"])
    assert (seen["scripts"], seen["fetched"], seen["overhang"]) == (0, 0, 0)
    assert f"{HOSTILE}, episode seed" in seen["text"]
    assert "Both act 2 network steps late" in seen["text"]


def test_a_notebook_gets_the_page_in_a_frame(report):
    frame = re.fullmatch('<iframe [^>]*sandbox [^>]*srcdoc="([^"<]*)"></iframe>', report._repr_html_())
    assert html.unescape(frame[1]) == report.to_html()


def test_json_is_saved_and_other_suffixes_are_refused(report, tmp_path):
    report.save(tmp_path / "report.JSON")
    assert json.loads((tmp_path / "report.JSON").read_text())["failures"][0]["cause"] == "weights"
    with pytest.raises(nd.InputError, match=r"\.html or \.json"):
        report.save(tmp_path / "report.pdf")
