"""A download that is given no name replaces no file."""

import pytest

from bnode.client import ClientError
from bnode.client.partial_file import partial_file
from tests.written_job import written_job


def test_the_client_keeps_a_different_file_and_replaces_one_that_is_named(
    server, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with written_job(server) as job:
        path = server.client.download(job.id)
        first = path.read_bytes()
        assert path.name == f"{job.id}.safetensors"
        assert server.client.download(job.id) == path
        with pytest.raises(ClientError, match="exists, and holds something else"):
            server.client.download(job.id, thin=2)
        assert (path.read_bytes(), list(tmp_path.iterdir())) == (first, [tmp_path / path])
        assert len(server.client.download(job.id, path, thin=2).read_bytes()) < len(first)


def test_the_command_keeps_it_too(server, tmp_path):
    with written_job(server) as job:
        (path := tmp_path / f"{job.id}.safetensors").write_text("mine")
        result = server.command("download", job.id, cwd=tmp_path)
    assert (result.returncode, path.read_text()) == (1, "mine")
    assert "--output" in result.stderr


def test_a_file_that_appears_during_the_download_is_kept(tmp_path):
    with partial_file(target := tmp_path / "draws", replace=False) as partial:
        partial.file.write(b"downloaded")
        target.write_text("mine")
        with pytest.raises(ClientError, match="exists"):
            partial.finish()
    assert target.read_text() == "mine"
