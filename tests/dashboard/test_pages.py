"""What the pages make of jobs that no test could run: long, on a GPU, or in trouble."""

import re
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from bnode.service.devices import Device, Hardware
from bnode.training.monitoring.leaks import LeakWatch
from tests.dashboard.browsing import MARKUP
from tests.recorded_job import RecordedJob
from tests.serving import idle_server

STEPS, SPIKE = 60_000, 31_234
GPU = Device(id="cuda:0", name="A card", memory_total_bytes=8 * 10**9, memory_used_bytes=10**9)


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, idle_server(tmp_path_factory.mktemp("h")) as server:
        devices = Hardware.describe
        patch.setattr(Hardware, "describe", lambda self: [GPU, devices(self)[-1]])
        yield server


@pytest.fixture(scope="module")
def long_job(idle):
    job = RecordedJob(idle, MARKUP)
    job.take_steps(STEPS, loss=np.where(np.arange(1, STEPS + 1) == SPIKE, 99, 0.5))
    return job


def answer(page, question):
    return page.locator(".answer", has=page.get_by_role("heading", name=question)).locator("p")


def test_a_spike_shows_at_every_zoom_down_to_its_own_step(visitor, idle, long_job):
    page = visitor.enter(idle, f"jobs/{long_job.id}")
    band, mean, _ = visitor.traces("Loss")
    assert (len(mean["x"]), max(band["y"])) == (500, 99)

    area = visitor.plot("Loss").locator(".nsewdrag").bounding_box()
    page.mouse.move(area["x"] + 0.4 * area["width"], area["y"] + 50)
    page.mouse.down()
    page.mouse.move(area["x"] + 0.6 * area["width"], area["y"] + 50, steps=3)
    page.mouse.up()
    band, mean, _ = visitor.traces("Loss", until="line.x[0] > 20000")
    assert (len(mean["x"]), max(band["y"])) == (500, 99)
    assert visitor.traces("Draws stored", until="line.x[0] > 20000")[0]["x"] == mean["x"]

    # The second range begins after the first has ended.
    for first, last in ((50, 55), (SPIKE - 2, SPIKE + 1)):
        for label, step in (("First step", first), ("Last step", last)):
            page.get_by_label(label).fill(str(step))
            page.keyboard.press("Tab")
            visitor.traces("Loss", until=f"plot.layout.xaxis.range.includes({step})")
    page.reload()
    assert visitor.traces("Loss")[0]["y"] == [0.5, 0.5, 99, 0.5]
    visitor.plot("Loss").locator(".nsewdrag").dblclick(force=True)
    visitor.traces("Loss", until=f"line.x.at(-1) === {STEPS}")


def test_the_memory_of_a_real_gpu_job_is_drawn_step_by_step(visitor, idle):
    """gpu_job.csv is what the server gave for 15 epochs of `digits-sgld` on an H200."""
    steps = pd.read_csv(Path(__file__).with_name("gpu_job.csv")).drop(columns=["chain", "step"])
    job = RecordedJob(idle, steps=len(steps))
    job.take_steps(len(steps), **{name: steps[name].to_numpy() for name in steps})
    page = visitor.enter(idle, f"jobs/{job.id}")
    lines = {trace["name"]: trace["y"] for trace in visitor.traces("GPU memory")}
    for name in ("allocated", "peak", "reserved"):
        assert lines[name] == steps[f"gpu_{name}_bytes"].tolist()
    assert visitor.traces("Host memory")[0]["y"] == steps["host_rss_bytes"].tolist()
    expect(answer(page, "Memory")).to_have_text("Fits")
    expect(page.get_by_text("It took up to 164 MB")).to_contain_text("Flat since halfway.")
    expect(answer(page, "Solver")).to_have_text("At ease")


def test_gpu_memory_is_drawn_against_its_cap_and_trouble_is_named(visitor, idle):
    job = RecordedJob(idle)
    page = visitor.enter(idle, f"jobs/{job.id}")
    expect(page.get_by_text("No steps yet")).to_be_visible()
    job.take_steps(100)
    levels = {trace["name"]: trace["y"][-1] for trace in visitor.traces("GPU memory")}
    assert levels == {"allocated": 1e8, "peak": 2e8, "reserved": 3e8, "cap": 5e8}
    expect(answer(page, "Memory")).to_have_text("Fits")
    expect(answer(page, "Solver")).to_have_text("At ease")

    job.warn(f"Look: {MARKUP}")
    expect(page.get_by_role("listitem")).to_have_text(f"Look: {MARKUP}")
    job.take_steps(100, nfe=90, gpu_reserved_bytes=4.9e8)
    expect(answer(page, "Memory")).to_have_text("Near the cap")
    expect(answer(page, "Solver")).to_have_text("Struggling")
    # The worker's own words, since the page goes by them.
    LeakWatch("size", lambda: 10**9, job.warn).note({"size": 1e5 * np.arange(1000)[None]})
    expect(answer(page, "Memory")).to_have_text("Leaking")
    job.finish("failed", MARKUP, "memory")
    expect(answer(page, "Memory")).to_have_text("Ran out")
    expect(page.get_by_role("alert")).to_contain_text(MARKUP)


def test_the_overview_splits_memory_and_searches_and_pages_jobs(visitor, idle, long_job):
    waiting = [RecordedJob(idle, f"sweep {number}") for number in range(22)]
    with waiting[0].row() as (_, job):
        job.waiting_for = "a slot on cuda:0"
    page = visitor.enter(idle)
    expect(page.locator(".device li").first).to_have_text(f"{MARKUP}900 MB")
    expect(page.locator(".queue li").first).to_have_text("sweep 0Waits for a slot on cuda:0")

    rows = page.locator("tbody tr")
    page.get_by_label("Search jobs").fill("SWEEP")
    visitor.press("Older")
    page.reload()
    expect(rows.get_by_role("link")).to_have_text(["sweep 1", "sweep 0"])
    page.get_by_label("Search jobs").fill("&amp;%")
    expect(rows).to_have_count(1)
    expect(rows.get_by_role("cell")).to_contain_text(["60,000 / 100,000", "100", "7 min"])
    page.get_by_label("Search jobs").fill("_")
    expect(page.get_by_text("No job matches")).to_be_visible()


def test_jobs_are_compared_and_their_names_stay_text_in_charts(visitor, idle, long_job):
    other = RecordedJob(idle, "other", prior={"scale": 7})
    other.take_steps(STEPS, loss=2)
    other.finish("cancelled")
    visitor.excuse("404")
    page = visitor.enter(idle, f"compare?jobs={long_job.id},gone")
    expect(page.get_by_text("There is no job gone")).to_be_visible()
    page.get_by_label("Add a job").select_option(other.id)
    differences = page.get_by_role("region", name="Differences").get_by_role("cell")
    expect(differences).to_have_text(["prior.scale", "0.3", "7"])
    assert [trace["y"][0] for trace in visitor.traces("Loss")] == [0.5, 0.5, 2, 2]
    visitor.plot("Loss").hover()
    expect(page.locator(".hoverlayer .legendtext")).to_have_text([f"{MARKUP} : 0.5", "other : 2"])

    twin = RecordedJob(idle, "other")
    twin.take_steps(10, loss=-1)
    page.goto(f"{idle.url}/#/compare?jobs={other.id},{twin.id}")
    names = [f"{job.id[:6]} · other" for job in (other, twin)]
    for place in (".chip", "[aria-label=Scores] th", ".chart:first-child .legend"):
        expect(page.locator(f"{place} .name")).to_have_text(names)

    loss = page.locator(".chart").first
    log, hide = (loss.get_by_role("button", name=name) for name in ("log", names[1]))
    expect(log).to_be_disabled()
    hide.click()
    log.click()
    visitor.traces("Loss", until="plot.layout.yaxis.type === 'log'")
    hide.click()
    visitor.traces("Loss", until="plot.layout.yaxis.type === 'linear'")


def test_a_clone_resolves_to_its_original_and_its_length_can_be_edited(visitor, idle):
    def clone(run, left_out, said):
        original = idle.client.job(RecordedJob(idle, run=run | {"seed": 2**63 - 1}).id)
        page = visitor.enter(idle, f"jobs/{original['id']}")
        visitor.press("Clone", "link")
        spec = visitor.spec()
        assert idle.client.validate(spec)["spec"] == original["spec"]
        kept = {key: value for key, value in original["spec"]["run"].items() if key not in left_out}
        assert spec == original["spec"] | {"run": kept}
        expect(page.get_by_text(said)).to_be_visible()
        return spec, original["total_steps"]

    clone({"epochs": 10, "steps": 10, "burn_in": 2}, {"thin"}, "run.epochs is ignored")
    spec, steps = clone({"epochs": 10, "thin": 7}, {"steps", "burn_in"}, "leaves run.thin as")
    spec["run"]["epochs"] = 30
    longer = idle.client.validate(spec)["spec"]["run"]
    assert (longer["steps"], longer["burn_in"]) == (3 * steps, 3 * steps // 2)


def test_a_clone_of_a_dynamics_job_takes_its_default_priors_from_its_own_data(
    visitor, idle, tmp_path
):
    for name, unit in (("litres", 1), ("millilitres", 1000)):
        rows = "".join(f"{t},{unit * (5 - t)},{unit * t * t},{'ab'[t // 2]}\n" for t in range(4))
        (path := tmp_path / f"{name}.csv").write_text(f"t,x,y,run\n{rows}")
        idle.client.upload(path)
    states = {"x": {"rate": "f(x, y)"}, "y": {"rate": "x", "noise": {"scale": 0.5}}}

    def job(dataset):
        model = {"states": states, "networks": {"f": {}}}
        return {"task": "dynamics", "data": {"dataset": dataset, "series": None}, "model": model}

    original = idle.client.submit(job("litres"))
    visitor.excuse("422")
    page = visitor.enter(idle, f"new?clone={original['id']}")
    expect(page.get_by_text("data leaves model.states.y.noise.scale as written")).to_be_visible()
    assert idle.client.validate(visitor.spec())["spec"] == original["spec"]
    page.get_by_role("combobox", name="Data set", exact=True).select_option("millilitres")
    cloned, fresh = map(idle.client.validate, (visitor.spec("millilitres"), job("millilitres")))
    assert cloned["spec"] == fresh["spec"]
    assert cloned["spec"]["model"]["states"]["x"]["initial"]["loc"] == 5000
    idle.client.delete(original["id"])


def test_the_api_reference_works_with_nothing_from_another_server(visitor, idle):
    page = visitor.page
    policy = page.goto(f"{idle.url}/docs").headers["content-security-policy"]
    assert "script-src 'self';" in policy
    page.get_by_text("/healthz").click()
    visitor.press("Try it out")
    visitor.press("Execute")
    expect(page.locator(".live-responses-table")).to_contain_text('"status": "ok"')


def test_a_table_with_no_target_is_no_problem_for_a_dynamics_spec(visitor, idle, tmp_path):
    (path := tmp_path / "tank.csv").write_text("t,level,Notes\n0,4,\n1,3,\n2,2,\n3,1,\n")
    problem = idle.client.upload(path)["problem"]
    page = visitor.enter(idle, "new?dataset=tank")
    expect(page.get_by_text("4 train")).to_be_visible()
    expect(page.get_by_text(problem)).to_be_hidden()


def test_a_token_signs_in_by_keyboard_until_it_is_revoked(visitor, idle, long_job):
    page, token = visitor.page, idle.client.create_token("wall", read_only=True)["token"]
    visitor.excuse("401")
    page.goto(f"{idle.url}/#/jobs/{long_job.id}/spec?key=stale")
    expect(page.get_by_role("alert")).to_contain_text("over an hour old")
    page.keyboard.type(f"{token}\n")
    expect(page.get_by_role("button", name="Cancel")).to_be_disabled()
    idle.client.revoke_token("wall")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_the_cookie_that_other_ports_are_sent_is_worthless_alone(visitor, idle, long_job):
    page = visitor.page
    page.goto(idle.client.sign_in_link())
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    cookies = {each["name"]: each["value"] for each in page.context.cookies()}
    key = {"page_key": page.evaluate("localStorage.getItem('bnode-page-key')")}
    with httpx.Client(base_url=idle.url, cookies=cookies, trust_env=False) as copy:
        assert copy.get("/v1/jobs").status_code == 401
        assert copy.get("/v1/jobs", params=key).status_code == 200
        visitor.excuse("401")  # The page's own requests may be under way.
        visitor.press("Sign out")
        expect(page.get_by_label("Token")).to_be_focused()
        assert copy.get("/v1/jobs", params=key).status_code == 401


def test_every_page_fits_a_phone_and_a_theme_is_kept(visitor, idle, long_job):
    visitor.page.set_viewport_size({"width": 360, "height": 700})
    page, job = visitor.enter(idle), f"jobs/{long_job.id}"
    for address, landmark in {
        "": "tbody",
        job: ".plot",
        f"{job}/posterior": ".empty",
        f"{job}/spec": "pre",
        f"compare?jobs={long_job.id}": ".plot",
        "new": "tbody",
        "nowhere": ".empty",
    }.items():
        page.goto(f"{idle.url}/#/{address}")
        page.locator(landmark).first.wait_for(state="attached")
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address
    visitor.press("Dark theme")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", re.compile(r"rgb\(\d\d, "))
    visitor.excuse("401")
    visitor.press("Sign out")
    expect(page.get_by_label("Token")).to_be_focused()
    assert page.context.cookies() == []
