import json
import subprocess
import sys

import numpy as np
import pytest

from bnode.data.arrays import DataError
from bnode.data.uploads.store import UploadStore
from tests.data.uploading import Uploaded, npz


@pytest.fixture
def upload():
    return Uploaded(npz(x=np.ones((4, 2)), y=[0, 1, 0, 1]))


def test_a_sweep_removes_leftovers_and_spares_work_in_progress(tmp_path):
    store = UploadStore(tmp_path)
    with store.scratch() as busy:
        (left := busy.with_name("left")).mkdir()
        store.sweep()
        assert (busy.exists(), left.exists()) == (True, False)
    assert not busy.exists()


def test_the_first_to_take_a_name_keeps_it(upload):
    with upload.catalog.uploads.scratch() as scratch:
        (scratch / "other").touch()
        upload.catalog.uploads.publish(scratch, "mine")
    assert upload.load()[1] == [0, 1, 0, 1]


def test_a_newer_format_is_refused(upload):
    path = upload.folder / "dataset.json"
    document = json.loads(path.read_text())
    assert (document["format"], document["version"]) == ("bnode-dataset", 3)
    path.write_text(json.dumps({"format": "bnode-dataset", "version": 4}))
    with pytest.raises(DataError, match=r"version 4 .* upgrade bnode"):
        upload.info()


@pytest.mark.parametrize("name", ["dataset.json", "inputs.npy", "labels.npy"])
def test_a_damaged_file_is_noticed_before_a_job_starts(upload, name):
    (upload.folder / name).write_bytes((upload.folder / name).read_bytes()[:-2])
    with pytest.raises(DataError, match="is damaged"):
        upload.info()


def test_the_server_imports_no_parser():
    code = "import sys, bnode.service.server; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert not {"h5py", "openpyxl", "PIL", "torch"} & set(modules)


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize(("content", "mark"), [(b"a;y\n1,5;2\n", ","), (b"a;y\n1.5;2\n", None)])
def test_every_version_remembers_a_decimal_comma(version, content, mark):
    upload = Uploaded(content)
    path = upload.folder / "dataset.json"
    document = json.loads(path.read_text()) | {"version": version, "guesses": []}
    if version < 3 and document["contents"].pop("decimal_comma"):
        document["guesses"] = [
            "Commas in numbers are taken for decimal marks. The option `decimal` changes that."
        ]
    path.write_text(json.dumps(document))
    assert upload.catalog.precedent("mine").options.decimal == mark
