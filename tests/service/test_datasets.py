import hashlib
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import psutil
import pytest

from tests.data.uploading import hdf5
from tests.serving import LiveServer, until

TABLE = ("a,b,label\n" + "".join(f"{i / 7},{i % 5},{'xy'[i % 2]}\n" for i in range(40))).encode()
JOB = {
    "model": {"layers": [{"type": "dense", "units": 2}]},
    "sampler": {"type": "sgld", "step_size": 0.01},
    "run": {"steps": 10**7, "burn_in": 0, "thin": 50, "device": "cpu"},
}


def post(server, content=TABLE, filename="table.csv", **fields):
    return server.http.post("/v1/datasets", files={"file": (filename, content)}, data=fields)


def leftovers(server):
    return list((server.home / "uploads" / "scratch").glob("*"))


def begin_upload(server, length=10**6, token=None):
    """Sends the start of a body, and leaves the connection open."""
    url = httpx.URL(server.url)
    connection = socket.create_connection((url.host, url.port), timeout=30)
    connection.sendall(
        f"POST /v1/datasets HTTP/1.1\r\nHost: {url.host}:{url.port}\r\n"
        f"Authorization: Bearer {token or server.token}\r\nContent-Length: {length}\r\n"
        "Content-Type: multipart/form-data; boundary=b\r\n\r\n"
        '--b\r\nContent-Disposition: form-data; name="file"; filename="a.csv"\r\n\r\na,b'.encode()
    )
    return connection


def test_an_upload_is_shown_listed_and_deleted(server):
    content = hdf5(tr_X=np.zeros((6, 8, 8, 3)), tr_Y=[1, 1, 1, 1, 2, 2])
    response = post(server, content, "Größe à 5%.tar.gz")
    dataset = response.json()
    assert (response.status_code, dataset["name"]) == (201, "Größe à 5%")
    assert (dataset["format"], dataset["sha256"]) == ("hdf5", hashlib.sha256(content).hexdigest())
    assert (dataset["input_shape"], dataset["splits"]) == ([3, 8, 8], {"train": 6})
    assert (dataset["classes"], dataset["class_counts"]) == ([1, 2], [4, 2])
    assert "nhwc" in dataset["guesses"][1]
    assert server.http.get(response.headers["Location"]).json() == dataset
    listed = {item["name"]: item for item in server.client.datasets()}
    assert listed[dataset["name"]] == server.client.dataset(dataset["name"]) == dataset
    assert listed["cifar-10"]["built_in"]
    server.client.delete_dataset(dataset["name"])
    assert server.http.get(response.headers["Location"]).status_code == 404
    assert server.http.delete("/v1/datasets/mnist").status_code == 409
    assert not leftovers(server)


def test_a_name_stands_for_one_content_even_in_a_race(server):
    with ThreadPoolExecutor() as pool:
        contents = [TABLE, TABLE + b"1,1,x"]
        responses = list(pool.map(lambda content: post(server, content, name="raced"), contents))
    statuses = [response.status_code for response in responses]
    assert sorted(statuses) == [201, 409]
    winner = statuses.index(201)
    assert post(server, contents[winner], name="raced").json() == responses[winner].json()
    assert post(server, contents[winner], name="raced", options='{"skip": 2}').status_code == 409


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"name": "mnist"}, "name", "built-in"),
        ({"name": "../up"}, "name", "slash"),
        ({"options": "decimal=,"}, "options", "not valid JSON"),
        ({"options": '{"decimals": ","}'}, "options.decimals", "Did you mean 'decimal'"),
        ({"option": "{}"}, "option", "Unknown"),
        ({"content": TABLE[:-3]}, "file", "Row 41 of table.csv"),
    ],
)
def test_a_refusal_names_the_field_and_leaves_nothing(server, fields, field, words):
    response = post(server, **fields)
    (mistake,) = response.json()["errors"]
    assert (response.status_code, mistake["field"]) == (422, field)
    assert words in mistake["message"]
    assert server.http.get("/v1/datasets/table").status_code == 404
    assert not leftovers(server)


def test_a_body_that_is_no_whole_form_is_refused(server):
    assert server.http.post("/v1/datasets", content=TABLE).status_code == 415
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    for body in (TABLE, b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n' + TABLE):
        assert server.http.post("/v1/datasets", content=body, headers=headers).status_code == 400


@pytest.mark.parametrize(
    ("how", "status"), [({"token": "no"}, b"401"), ({"length": 2**40}, b"413")]
)
def test_the_token_and_the_size_are_checked_before_the_body_is_read(server, how, status):
    with begin_upload(server, **how) as connection:
        assert connection.recv(100).split()[1] == status


def test_a_broken_connection_leaves_nothing(server):
    with begin_upload(server):
        until(lambda: leftovers(server))
    until(lambda: not leftovers(server), seconds=10)


def test_a_reader_that_dies_does_not_take_the_server_with_it(server):
    def readers():
        children = psutil.Process(server.process.pid).children()
        living = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
        return [child for child in living if "data.convert" in "".join(child.cmdline())]

    with ThreadPoolExecutor() as pool:
        pending = pool.submit(post, server, TABLE + b"1,2,x\n" * 10**6, name="fatal")
        until(readers)[0].kill()
        assert "The reader crashed" in pending.result().json()["detail"]
    assert not leftovers(server)


def test_what_a_killed_server_left_is_swept_and_uploads_outlive_it(tmp_path):
    with LiveServer(tmp_path, CUDA_VISIBLE_DEVICES="") as server:
        dataset = post(server).json()
        with begin_upload(server):
            until(lambda: leftovers(server))
            server.process.kill()
            server.stop()
        server.start()
        assert not leftovers(server)
        assert [d for d in server.client.datasets() if not d["built_in"]] == [dataset]


def test_an_unreadable_data_set_is_listed_and_can_be_deleted(server):
    post(server, name="from the future")
    files = (server.home / "uploads").glob("*/dataset.json")
    (path,) = (file for file in files if "from the future" in file.read_text())
    path.write_text(json.dumps({"format": "bnode-dataset", "version": 99}))
    (listed,) = (d for d in server.client.datasets() if "version 99" in (d["problem"] or ""))
    server.client.delete_dataset(listed["id"])
    assert not path.exists()


def test_a_data_set_stays_while_a_job_uses_it(server):
    dataset = post(server, name="in use").json()
    job = server.start_drawing(JOB | {"data": {"dataset": dataset["id"], "batch_size": 8}})
    refusal = server.http.delete("/v1/datasets/in use")
    server.client.cancel(job["id"])
    server.client.wait(job["id"])
    assert refusal.status_code == 409
    assert job["id"] in refusal.json()["detail"]
    server.client.delete_dataset("in use")
