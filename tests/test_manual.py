"""The manual: its links lead somewhere, and its tutorials do what they show."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from markdown_it import MarkdownIt
from nbclient import NotebookClient

from bnode.client.spec_file import read_spec
from tests.serving import COMMAND

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
NUMBER = re.compile(r"-?\d[\d,]*(\.\d+)?(e-?\d+)?")


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    """The fragments that GitHub gives a page's headings."""
    parsed = tokens(page)
    titles = (parsed[i + 1].content for i, it in enumerate(parsed) if it.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def local_links(page):
    for token in tokens(page):
        for child in token.children or ():
            link = child.attrs.get("href") or child.attrs.get("src")
            if link and "://" not in link:
                path, _, fragment = link.partition("#")
                yield (page.parent / path).resolve() if path else page.resolve(), fragment


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.name}: {target.name}#{fragment}"
        for page in PAGES
        for target, fragment in local_links(page)
        if not target.exists() or (fragment and fragment not in anchors(target))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    listed = {target for target, _ in local_links(index)} | {index.resolve()}
    assert {page.resolve() for page in ROOT.glob("docs/**/*.md")} <= listed


def code_blocks(name, language):
    return [it.content for it in tokens(ROOT / "docs" / name) if it.info == language]


def run_python(name):
    """Runs a page's Python examples in order, and returns the names that they define."""
    names = {}
    for code in code_blocks(name, "python"):
        exec(code, names)
    return names


def test_the_solver_examples_print_what_their_comments_say(capsys):
    names = run_python("solvers.md")
    assert names["decay"].ys[-1].flatten().tolist() == pytest.approx([0.3679, 0.7358], abs=1e-4)
    assert names["path"][-1] == pytest.approx(0.3679, abs=1e-4)
    dosed = [float(NUMBER.search(line)[0]) for line in capsys.readouterr().out.splitlines()[-2:]]
    assert dosed == pytest.approx([0.513, 0.513], abs=1e-3)


def test_the_sampler_example_finds_its_regression():
    draws = np.stack(run_python("sampling.md")["draws"])
    assert draws.mean(axis=0) == pytest.approx([2, -1], abs=0.15)
    assert draws.std(axis=0) == pytest.approx([500**-0.5] * 2, rel=0.3)


def test_the_module_example_samples_its_last_layer_and_opens_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_python("modules.md")
    assert list(names["fit"].draws) == ["3.weight", "3.bias"]
    assert (names["again"].predict(names["x"]).labels == names["y"].numpy()).mean() > 0.9


def test_the_readmes_first_example_goes_from_a_frame_to_intervals(tmp_path):
    code = code_blocks("../README.md", "python")[0] + "print(fit.report['verdict']['status'])"
    own_home = os.environ | {"BNODE_HOME": str(tmp_path / "home")}
    lines = subprocess.check_output(
        [sys.executable, "-c", code], env=own_home, text=True
    ).splitlines()
    assert lines[0].split()[-2:] == ["lower", "upper"]
    for line, true in zip(lines[1:4], [151, 75, 141], strict=True):
        lower, upper = map(float, line.split()[-2:])
        assert lower < true < upper < lower + 300
    assert lines[-1].startswith("converged")


def test_the_notebook_shows_a_bar_a_verdict_intervals_and_figures(tmp_path, monkeypatch):
    monkeypatch.setenv("BNODE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(ROOT / "examples" / "first_fit.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    fitted, predicted, drawn, summary, _ = [
        it.outputs for it in notebook.cells if it.get("outputs")
    ][-5:]
    assert [it.data["text/html"][:9] for it in fitted[:-1]] == ["<progress"]
    assert "Verdict: converged" in fitted[-1].data["text/html"]
    assert 80 <= int(NUMBER.search(predicted[0].text)[0]) <= 100
    assert sum("image/png" in it.get("data", ()) for it in drawn) == 2
    assert "bmi" in summary[-1].data["text/plain"]


def test_the_specs_in_the_readme_and_on_the_spec_page_are_valid(server, tmp_path):
    for text in code_blocks("spec.md", "yaml") + code_blocks("../README.md", "yaml"):
        (tmp_path / "job.yaml").write_text(text)
        assert server.client.validate(read_spec(str(tmp_path / "job.yaml")))["parameter_count"]


def without_numbers(text):
    return " ".join(NUMBER.sub("#", text).split())


def follow(name, server, folder):
    """Does what a tutorial says, checks the output that it shows, and returns its job's id."""
    script, shown = [f'bnode() {{ {shlex.join(COMMAND)} "$@"; }}'], []
    for block in tokens(ROOT / "docs" / name):
        if block.type != "fence" or block.content == "bnode serve\n":
            continue
        if title := re.search(r'title="(.+)"', block.info):
            (folder / title[1]).write_text(block.content)
        elif block.info == "text":
            shown += [line for line in block.content.splitlines() if line != "..."]
        elif block.info == "python":
            script.append(shlex.join([sys.executable, "-c", block.content]))
        else:
            assert block.info == "sh"
            script.append(block.content)
    done = subprocess.run(
        ["bash", "-ec", "\n".join([*script, "echo $id"])],
        env=os.environ | {"BNODE_URL": server.url, "BNODE_HOME": str(server.home)},
        cwd=folder,
        capture_output=True,
        text=True,
    )
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    output = without_numbers(done.stdout)
    assert [line for line in shown if without_numbers(line) not in output] == []
    return done.stdout.split()[-1]


@pytest.fixture
def tidy_server(server):
    """The shared server, which loses the test's uploads afterwards."""
    before = {dataset["name"] for dataset in server.client.datasets()}
    yield server
    for name in {dataset["name"] for dataset in server.client.datasets()} - before:
        server.http.delete(f"/v1/datasets/{name}")


def test_the_network_tutorial_ends_in_intervals_that_hold_the_true_scores(tidy_server, tmp_path):
    job_id = follow("tutorial-network.md", tidy_server, tmp_path)
    scores = tidy_server.client.report(job_id)["scores"]["validation"]
    assert scores["rmse"] == pytest.approx(50, abs=3)
    assert tidy_server.client.report(job_id)["verdict"]["status"].startswith("converged")
    prediction = tidy_server.client.predict(job_id, [tmp_path / "new-patients.csv"], level=0.9)
    assert (prediction.lower[:, 0] < [132, 220, 57]).all()
    assert (prediction.upper[:, 0] > [132, 220, 57]).all()
    assert (prediction.model_deviation < prediction.deviation / 2).all()


def test_the_time_series_tutorial_finds_the_values_that_made_its_data(tidy_server, tmp_path):
    job_id = follow("tutorial-time-series.md", tidy_server, tmp_path)
    found = tidy_server.client.report(job_id)["parameters"]
    for name, true in {"r": 0.45, "K": 1.2, "x.initial": 0.02, "x.noise": 0.08}.items():
        assert found[name]["q05"] < true < found[name]["q95"]
