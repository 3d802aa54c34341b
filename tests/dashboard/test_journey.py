"""One job's whole life, in a browser, on a real server with a real worker."""

import json
import re
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.dashboard.browsing import MARKUP
from tests.data.uploading import picture
from tests.serving import LiveServer

CLASSES = "dark", MARKUP
RUN = {"steps": 70, "burn_in": 20, "thin": 5, "seed": 1, "device": "cpu"}


@pytest.fixture
def own_server(tmp_path):
    with LiveServer(tmp_path / "home", CUDA_VISIBLE_DEVICES="") as server:
        yield server


def test_a_job_is_submitted_used_extended_cancelled_and_resumed(visitor, own_server, tmp_path):
    sign_in(visitor, own_server)
    job_id = upload_and_submit(visitor, tmp_path)
    read_the_posterior(visitor, own_server.client.report(job_id))
    predict(visitor, tmp_path)
    download(visitor, own_server.client.download(job_id, tmp_path / "expected.safetensors"))
    extend(visitor)
    watch_through_a_restart(visitor, own_server)
    cancel(visitor)
    resume(visitor, own_server.client.job(job_id))
    cancel(visitor)
    read_the_log_and_spec_then_delete(visitor)
    assert list(own_server.client.jobs()) == []


def sign_in(visitor, server):
    page, link = visitor.page, server.command("dashboard").stdout.strip()
    page.goto(link)
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    expect(page.get_by_text("This server has no GPU")).to_be_visible()
    assert "key" not in page.url
    (cookie,) = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    assert server.token not in link + cookie["value"]


def upload_and_submit(visitor, folder):
    page, labels = visitor.page, np.arange(200) % 2
    noise = np.random.default_rng(0).integers(0, 100, (200, 6, 6))
    images = (noise + 150 * labels[:, None, None]).astype(np.uint8)
    np.savez(folder / "shades.npz", images=images, labels=np.array(CLASSES)[labels])
    visitor.press("New job", "link")
    page.get_by_text("Upload a data set").click()
    page.get_by_label("Drop its files here").set_input_files(folder / "shades.npz")
    expect(page.get_by_text("200 examples · inputs of 1 × 6 × 6 · 2 classes")).to_be_visible()

    ode = {"type": "ode", "field": [{"type": "dense", "units": 8, "activation": "tanh"}]}
    layers = [
        {"type": "flatten"},
        {"type": "dense", "units": 8},
        ode,
        {"type": "dense", "units": 2},
    ]
    spec = visitor.spec("shades") | {"name": MARKUP, "model": {"layers": layers}}
    spec["sampler"] = {"type": "sghmc", "chains": 2, "step_size": 0.02}
    spec["data"]["batch_size"] = 32
    visitor.excuse("422")
    visitor.type_spec(spec | {"run": {"epoch": 3}})
    expect(page.get_by_role("alert")).to_contain_text("Did you mean 'epochs'?")
    expect(page.get_by_role("button", name="Submit job")).to_be_disabled()
    visitor.type_spec(spec | {"run": RUN})
    visitor.press("Submit job")
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(page.locator(".job-heading .badge")).to_have_text("succeeded")
    return page.url.rpartition("/")[2]


def last_step(visitor, beyond=0):
    traces = visitor.traces("Loss", until=f"line.x.at(-1) > {beyond}")
    return max(max(trace["x"], default=0) for trace in traces)


def extend(visitor):
    visitor.press("Live", "link")
    assert visitor.traces("Loss")[-1]["x"] == list(range(25, 71, 5))  # The kept draws.
    visitor.press("Extend")
    visitor.page.get_by_label("Steps in all").fill("1000000")
    visitor.press("Extend job")


def watch_through_a_restart(visitor, server):
    page = visitor.page
    before = last_step(visitor, beyond=last_step(visitor))
    expect(page.get_by_text("runs on the CPU, with no GPU")).to_be_visible()
    visitor.excuse("ERR_")
    server.stop()
    expect(page.get_by_text("The server does not answer")).to_be_visible()
    server.start(urlsplit(server.url).port)
    expect(page.get_by_text("The server does not answer")).to_be_hidden()
    last_step(visitor, beyond=before)
    (job,) = server.client.jobs()
    drawn = next(trace for trace in visitor.traces("Loss") if "hoverinfo" not in trace)
    stored = server.client.metrics(job["id"], ["loss"], stop=drawn["x"][-1] + 1, points=500)
    assert (drawn["x"], drawn["y"]) == (stored["step"], stored["values"]["loss"])


def cancel(visitor):
    visitor.press("Cancel")
    visitor.press("Cancel job")
    expect(visitor.page.locator(".job-heading .badge")).to_have_text("cancelled")


def resume(visitor, job):
    assert last_step(visitor, beyond=job["step"] - 1) == job["step"]
    visitor.press("Resume")
    visitor.press("Resume job")
    last_step(visitor, beyond=job["step"])


def read_the_posterior(visitor, report):
    page, scores = visitor.page, report["scores"]["validation"]
    visitor.press("Posterior", "link")
    expect(page.get_by_text(report["verdict"]["summary"])).to_be_visible()
    expect(page.get_by_role("region", name="Scores")).to_contain_text(f"{scores['accuracy']:.2%}")
    assert visitor.traces("Reliability")[0]["y"] == [b["accuracy"] for b in scores["reliability"]]
    traced = [trace["y"] for trace in visitor.traces("Log density")]
    assert traced == report["diagnostics"]["mixing"]["log_density"]["values"]
    expect(page.get_by_alt_text(re.compile(r"Example \d"))).to_have_count(scores["examples"])
    expect(page.get_by_text(f"True: {MARKUP}")).to_have_count(scores["examples"] // 2)


def predict(visitor, folder):
    page = visitor.page
    Image.new("L", (6, 6), 200).save(folder / "bright.png")
    page.get_by_label("Drop files here").set_input_files(folder / "bright.png")
    expect(page.locator(".examples.large .headline")).to_have_text(MARKUP)
    expect(page.get_by_alt_text("bright.png")).to_have_js_property("naturalWidth", 6)
    expect(page.get_by_text("From disagreement")).to_be_visible()

    sides = {4: 200, 6: 40}
    twins = [
        {
            "name": "a.png",
            "mimeType": "image/png",
            "buffer": picture(np.full((side, side), tone, "u1")),
        }
        for side, tone in sides.items()
    ]
    page.get_by_label("Drop files here").set_input_files(twins)
    expect(page.locator(".examples.large .headline")).to_have_text([MARKUP, "dark"])
    for image, side in zip(page.get_by_alt_text("a.png").all(), sides, strict=True):
        expect(image).to_have_js_property("naturalWidth", side)


def download(visitor, expected):
    page = visitor.page
    with page.expect_download() as started:
        visitor.press(".safetensors", "link")
    assert started.value.path().read_bytes() == expected.read_bytes()
    assert started.value.suggested_filename.startswith("b-x-img-src-x-onerror-alert-1-amp-x-")
    size, unit = page.locator(".downloads b").first.inner_text().split()
    scale = {"kB": 1e3, "MB": 1e6}[unit]
    assert float(size) * scale == pytest.approx(expected.stat().st_size, rel=0.01)
    expect(
        page.get_by_text(f'posterior.load("{started.value.suggested_filename}")')
    ).to_be_visible()


def read_the_log_and_spec_then_delete(visitor):
    page = visitor.page
    visitor.press("Log", "link")
    expect(page.get_by_text("Going on from step")).to_be_visible()
    visitor.press("Spec", "link")
    expect(page.get_by_text("cpu_threads")).to_be_visible()
    expect(page.locator("pre")).to_contain_text('"sampler"')
    assert json.loads(page.locator("pre").inner_text())["name"] == MARKUP
    visitor.excuse("404")  # If the page asks for the job once more while it is being deleted.
    visitor.press("Delete")
    visitor.press("Delete job")
    expect(page.get_by_text("No jobs yet")).to_be_visible()
