"""The page for a new job: its editor, its drafts, its forms and its data sets."""

import math
import re

import pytest
from playwright.sync_api import expect

TYPED = "# My notes\npreset: digits-sgld\nname: mine\n"
GROWTH = "".join(f"{day},{50 / (1 + 9 * math.exp(-day / 2)):.2f}\n" for day in range(11))


@pytest.fixture(scope="module")
def tables(idle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    for name in ("yeast", "mould"):
        (folder / f"{name}.csv").write_text(f"day,cells\n{GROWTH}")
        idle.client.upload(folder / f"{name}.csv")
    return folder


def test_a_mistake_is_marked_on_its_line(visitor, idle):
    page = visitor.enter(idle, "new")
    visitor.excuse("422")
    visitor.spec()
    for text, line, words in [
        ("preset: digits-sgld\nrun:\n  seed: 1\n  epoch: 3\n", 4, "Did you mean 'epochs'?"),
        ("preset: digits-sgld\nname: a\nname: b\n", 3, "duplicate key"),
    ]:
        visitor.type_spec(text)
        expect(page.get_by_role("alert")).to_contain_text(words)
        expect(page.locator(".ace_gutter-cell.ace_error")).to_have_text(str(line))
        expect(page.get_by_role("button", name="Submit job")).to_be_disabled()
    visitor.type_spec(TYPED)
    expect(page.locator(".ace_gutter-cell.ace_error")).to_have_count(0)
    visitor.press("Submit job")
    expect(page.get_by_role("heading", level=1)).to_have_text("mine")


def test_what_was_typed_outlives_a_reload_going_back_and_other_choices(visitor, idle, tables):
    page = visitor.enter(idle, "new")
    visitor.excuse("422")
    visitor.spec()
    visitor.type_spec(TYPED)
    page.reload()
    visitor.spec(TYPED)
    visitor.press("Jobs", "link")
    expect(page.locator(".editor")).to_have_count(0)
    page.go_back()
    visitor.spec(TYPED)

    page.get_by_role("combobox", name="Preset", exact=True).press("ArrowDown")
    assert visitor.spec("layers")["name"] != "mine"
    visitor.press("Go back to it", "link")
    visitor.spec(TYPED)
    visitor.choose("Data set", "yeast")
    assert visitor.spec("yeast")["name"] == "mine"
    visitor.press("Go back to it", "link")
    visitor.spec(TYPED)
    assert visitor.spec_text() == TYPED


def test_the_form_takes_its_priors_from_the_data_and_keeps_its_answers(visitor, idle, tables):
    page = visitor.enter(idle, "new?dataset=yeast")
    visitor.excuse("422")  # A model that is halfway typed may be refused a simulation.
    assert visitor.spec()["data"] == {"dataset": "yeast", "time": "day", "observe": ["cells"]}
    visitor.choose("Model", "Growth")
    rate = visitor.spec("lognormal")["model"]["parameters"]["r"]
    assert (math.exp(rate["loc"]), math.exp(2 * rate["scale"])) == pytest.approx((0.5, 10), 0.01)

    page.get_by_label("Equations").fill("dx/dt = r * x - 1e-3 * x * exp(c)\nx' = 0")
    expect(page.get_by_role("alert")).to_contain_text("x has two equations")
    expect(page.get_by_role("button", name="Submit job")).to_be_disabled()
    page.get_by_label("Equations").fill("dx/dt = r * x - 1e-3 * x^2 * exp(c)")
    page.get_by_label("Size of c").fill("2.5")
    page.get_by_label("Factor of c").fill("1")
    visitor.choose("How long", "Up to a minute")
    page.reload()
    expect(page.get_by_label("Size of c")).to_have_value("2.5")
    spec = visitor.spec("max_seconds: 60")
    assert spec["model"]["parameters"] == {"r": rate, "c": 2.5}
    assert idle.client.validate(spec)["parameter_count"] == 3


@pytest.mark.parametrize(
    ("model", "observe"),
    [
        ("Predator and prey", {"prey": "second", "predator": "first"}),
        ("An epidemic (SIR)", {"I": "first"}),
        ("Dosing", {"conc": "second"}),
    ],
)
def test_a_starting_model_asks_what_is_measured_and_is_then_a_job(
    visitor, idle, tmp_path, model, observe
):
    rows = "".join(f"{t + 1},{t},{5 + t % 3},{9 - t}\n" for t in range(9))
    (path := tmp_path / "pair.csv").write_text(f",t,first,second\n{rows}")
    idle.client.upload(path)
    page = visitor.enter(idle, "new?dataset=pair")
    visitor.excuse("422")
    assert visitor.spec()["data"]["observe"] == ["first", "second"]
    visitor.choose("Model", model)
    expect(page.get_by_role("alert")).to_contain_text("what the columns measure")
    for name, column in observe.items():
        visitor.choose(f"Column of {name}", column)
    if model == "Dosing":
        page.get_by_label("Dose at the start").fill("100")
    visitor.choose("Hold out", "The last fifth")
    spec = visitor.spec("validation")
    assert idle.client.validate(spec)["spec"]["data"]["observe"] == observe
    assert all(prior["loc"] for prior in spec["model"]["parameters"].values())


def test_an_ode_preset_takes_the_upload_and_none_of_its_own_data(visitor, idle, tmp_path):
    (path := tmp_path / "pond.csv").write_text("t,x,y\n0,40,9\n1,50,7\n2,45,8\n3,42,9\n")
    idle.client.upload(path)
    visitor.excuse("422")
    page = visitor.enter(idle, "new?dataset=pond")
    visitor.choose("What to do with it", "Start from a preset")
    visitor.choose("Preset", "lotka-volterra")
    spec = idle.client.validate(visitor.spec("lotka-volterra"))["spec"]
    assert (spec["data"]["dataset"], spec["data"]["validation"]) == ("pond", 0)
    assert spec["model"]["states"]["x"]["initial"]["loc"] == 40
    expect(page.get_by_text("4 rows · 3 columns")).to_be_visible()
    visitor.type_spec("preset: digits-sgld")
    expect(page.get_by_text("10 classes")).to_be_visible()
    expect(page.get_by_role("combobox", name="Data set", exact=True)).to_have_value("digits")


def test_a_data_set_is_replaced_only_by_one_that_reads_and_can_be_deleted(visitor, idle, tables):
    page, before = visitor.enter(idle, "new?dataset=mould"), idle.client.datasets()
    visitor.excuse("4")
    visitor.press("Replace")
    (path := tables / "new.csv").write_text("")
    page.get_by_label("Its new files").set_input_files(path)
    visitor.press("Replace data set")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_be_visible()
    assert idle.client.datasets() == before

    path.write_text(f"day,cells\n{GROWTH}11,49\n")
    page.get_by_label("Its new files").set_input_files(path)
    visitor.press("Replace data set")
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page.get_by_text("12 rows")).to_be_visible()
    assert [it["name"] for it in idle.client.datasets()] == [it["name"] for it in before]

    visitor.press("Delete")
    visitor.press("Delete data set")
    expect(page.get_by_role("option", name="mould")).to_have_count(0)
    assert len(idle.client.datasets()) == len(before) - 1


def test_an_uploads_many_notes_are_folded_into_one(visitor, idle, tmp_path):
    rows = "".join(f"{row};2{row}.03.2024;{row},5;{row % 3}\n" for row in range(1, 10))
    (path := tmp_path / "odd.csv").write_text(f"id;when;size;kind\n{rows}")
    notes = idle.client.upload(path)["guesses"]
    page = visitor.enter(idle, "new?dataset=odd&task=classify")
    expect(page.get_by_text(f"{len(notes)} notes from its upload")).to_be_visible()
    expect(page.locator("details.notice li").last).to_be_hidden()


def test_a_dropped_folder_is_named_as_such(visitor, idle, tables):
    page = visitor.enter(idle, "new")
    page.get_by_text("Upload a data set").click()
    box, browser = page.locator(".drop-zone").bounding_box(), page.context.new_cdp_session(page)
    dragged = {"items": [], "files": [str(tables)], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        event = {"type": kind, "x": box["x"] + 9, "y": box["y"] + 9, "data": dragged}
        browser.send("Input.dispatchDragEvent", event)
    expect(page.get_by_role("alert")).to_contain_text("drop a zip of it")


def test_a_filled_button_keeps_its_colour_under_the_pointer(visitor, idle):
    button = visitor.enter(idle, "new").get_by_role("button", name="Submit job")
    button.hover()
    expect(button).to_have_css("background-color", re.compile(r"rgb\(59, 95, 226"))
