"""Whatever makes the home first, other users of the machine cannot enter it."""

import os
import stat
import subprocess
import sys
from dataclasses import replace

import pytest

from bnode.client import ClientError
from bnode.client.local_prediction import predict_from_download
from bnode.service.server import open_service
from bnode.service.settings import Settings, StartupError
from bnode.solvers.engines.fused.vector.plan import plan_field
from bnode.solvers.runtime import nvrtc

CPU_KERNEL = "from bnode.solvers.runtime.jit import kernel\nkernel(lambda: 1)"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("BNODE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("NUMBA_CACHE_DIR")
    umask = os.umask(0o022)
    yield tmp_path / "home"
    os.umask(umask)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def start_a_server(_folder, _monkeypatch):
    open_service(Settings.from_environment()).database.close()


def cache_a_cpu_kernel(folder, _monkeypatch):
    (folder / "script.py").write_text(CPU_KERNEL)
    subprocess.run([sys.executable, folder / "script.py"], check=True)


def cache_a_gpu_kernel(_folder, monkeypatch):
    monkeypatch.setattr(nvrtc, "_compile", lambda *_: b"image")
    nvrtc.kernel_image(plan_field((1, 1), ("relu",), False), 90)


@pytest.mark.parametrize("first", [start_a_server, cache_a_cpu_kernel, cache_a_gpu_kernel])
def test_a_new_home_is_private(home, tmp_path, monkeypatch, first):
    first(tmp_path, monkeypatch)
    assert any(home.iterdir())
    assert mode_of(home) == 0o700


def test_a_prediction_with_no_server_downloads_into_a_private_home(home, tmp_path):
    with pytest.raises(ClientError):
        predict_from_download(tmp_path / "absent", {}, level=0.9)
    assert mode_of(home) == 0o700


def test_an_open_home_is_closed_with_its_data_and_the_owner_is_told(home, caplog):
    settings = Settings.from_environment()
    open_service(settings).database.close()
    modes = {home: 0o755, settings.database_file: 0o644, settings.token_file: 0o644}
    for path, mode in modes.items():
        path.chmod(mode)
    open_service(settings).database.close()
    assert list(map(mode_of, modes)) == [0o700, 0o600, 0o600]
    assert f"{home} was open to other users (mode 755)" in caplog.text


def test_the_draws_in_a_store_outside_the_home_are_private(home, tmp_path):
    (jobs := tmp_path / "store" / "jobs").mkdir(parents=True)
    settings = replace(Settings.from_environment(), store_url=jobs.parent.as_uri())
    open_service(settings).database.close()
    assert (mode_of(jobs.parent), mode_of(jobs)) == (0o755, 0o700)


def test_a_folder_for_all_users_is_refused_and_left_as_it_is(home):
    home.mkdir()
    home.chmod(0o1777)
    with pytest.raises(StartupError, match=r"meant for all users.*--home"):
        open_service(Settings.from_environment())
    assert (mode_of(home), list(home.iterdir())) == (0o1777, [])
