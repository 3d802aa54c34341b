import json
import subprocess

import numpy as np
import pytest

from bnode.client import ClientError
from bnode.client.commands.datasets import parse_options, show_dataset
from tests.data.idx_files import write_mnist
from tests.data.uploading import picture
from tests.serving import COMMAND


def test_a_table_is_uploaded_shown_and_deleted(server, tmp_path):
    (path := tmp_path / "[b]old.csv").write_text("a;b;kind\n1.234;;[i]x\n2;3;y\n")
    refused = server.command("upload", path)
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    shown = server.command("upload", path, "--option", "decimal=,").stdout
    for words in ("[b]old", "2 train", "1 in b from row 2", "Guess: The separator"):
        assert words in shown
    assert server.command("datasets", "[b]old").stdout == shown
    assert "[b]old" in server.command("datasets").stdout
    server.command("datasets", "[b]old", "--delete")
    assert "Unknown data set" in server.command("datasets", "[b]old").stderr


@pytest.mark.parametrize(
    ("last", "words"),
    [("", ["Such a job will be refused"]), ("9", ["target     x", "The target is", "one feature"])],
)
def test_a_tables_roles_are_said_not_to_concern_dynamics(server, tmp_path, capsys, last, words):
    rows = [f"2024-01-0{day};{'ab'[day % 2]};{last and day}" for day in range(1, 10)]
    (path := tmp_path / f"days{last}.csv").write_text("\n".join(["when;kind;x", *rows]))
    show_dataset(server.client.upload(path))
    general, roles = capsys.readouterr().out.split("a classification or regression job only")
    assert all(each in roles for each in words)
    assert "Guess: The separator" in general
    assert not any(each in general for each in ("target", "feature", "likelihood", "refused"))


def test_what_becomes_of_missing_cells_is_said_not_to_concern_dynamics(server, tmp_path, capsys):
    rows = [f"{row},{row * 2 if row % 4 else ''},{row / 3 if row % 5 else ''}" for row in range(20)]
    (path := tmp_path / "gapped.csv").write_text("\n".join(["time,amount,level", *rows]))
    show_dataset(server.client.upload(path))
    general, roles = capsys.readouterr().out.split("a classification or regression job only")
    for words in ("Some cells are missing", "Rows with no 'level'"):
        assert (words in general, words in roles) == (False, True)


def test_a_folder_is_uploaded_with_no_server_running(tmp_path):
    for name in ("cat", "dog"):
        (tmp_path / "pets" / name).mkdir(parents=True)
        (tmp_path / "pets" / name / "1.png").write_bytes(picture(np.zeros((2, 2), np.uint8)))

    def bnode(*arguments):
        command = [*COMMAND, *arguments, "--home", tmp_path / "home"]
        return subprocess.check_output(command, cwd=tmp_path / "pets", text=True)

    assert "cat (1), dog (1)" in bnode("upload", ".")
    assert json.loads(bnode("datasets", "pets", "--json"))["input_shape"] == [1, 2, 2]


def test_several_files_are_one_data_set(server, tmp_path):
    write_mnist(tmp_path)
    dataset = server.client.upload(sorted(tmp_path.iterdir()), name="four files")
    assert (dataset["splits"], len(dataset["files"])) == ({"train": 100, "test": 20}, 4)


def test_a_folder_that_was_only_touched_is_the_same_upload(server, tmp_path):
    write_mnist(tmp_path)
    first = server.client.upload(tmp_path)
    next(tmp_path.iterdir()).touch()
    assert server.client.upload(tmp_path) == first


def test_a_missing_file_is_named(server, tmp_path):
    with pytest.raises(ClientError, match=r"Cannot read .*absent\.csv"):
        server.client.upload(tmp_path / "absent.csv")


def test_options_are_typed_as_a_shell_user_would():
    typed = [
        "missing=null",
        "missing=-9.0",
        "header=2",
        "types.a.b=text",
        "types.c=date",
        "skip=[1]",
    ]
    assert parse_options(typed) == {
        "missing": ["null", "-9.0"],
        "header": 2,
        "types": {"a.b": "text", "c": "date"},
        "skip": [1],
    }
