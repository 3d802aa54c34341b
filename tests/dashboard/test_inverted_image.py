"""A dark digit on white, given to a model of light digits on black, in every way there is."""

import pytest
from playwright.sync_api import expect

from tests.data.uploading import picture
from tests.service.test_prediction import downloaded
from tests.training.jobs import small_spec, splits_for

STATEMENT = "An image looks inverted ('paper.png'): it is dark on light"


@pytest.fixture
def files(tmp_path):
    digit = splits_for(small_spec().data).held_out["test"].inputs[0, 0]
    (tmp_path / "slate.png").write_bytes(picture(digit))
    (tmp_path / "paper.png").write_bytes(picture((255 - digit).repeat(4, 0).repeat(4, 1)))
    return [tmp_path / "slate.png", tmp_path / "paper.png"]


def test_the_api_the_command_and_a_download_name_it(server, finished_job, files, tmp_path):
    job_id, draws = finished_job["id"], downloaded(server, finished_job, tmp_path)
    assert server.client.predict(job_id, files[:1]).warnings == finished_job["warnings"]
    assert server.client.predict(job_id, files).warnings[-1].startswith(STATEMENT)
    for source in (job_id, tmp_path / "draws.safetensors"):
        assert STATEMENT in " ".join(server.command("predict", source, *files).stderr.split())
    with pytest.warns(UserWarning, match=r"looks inverted \('paper.png'\)"):
        draws.predict(files)
    digits = splits_for(small_spec().data).held_out["test"].inputs
    with pytest.warns(UserWarning, match=r"looks inverted \(example 1\)"):
        draws.predict([digits[0], 255 - digits[1]])


def test_the_dashboard_names_it(visitor, server, finished_job, files):
    page = visitor.enter(server, f"jobs/{finished_job['id']}/posterior")
    page.get_by_label("Drop files here").set_input_files(files)
    expect(page.get_by_text(STATEMENT)).to_be_visible()
