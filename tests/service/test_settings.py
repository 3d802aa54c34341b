import pytest

from bnode.service.settings import Settings, StartupError


@pytest.mark.parametrize(
    ("variable", "text", "minimum"),
    [
        ("BNODE_HEARTBEAT_SECONDS", "1", 2),
        ("BNODE_CPU_SLOTS", "0", 1),
        ("BNODE_MAX_RETRIES", "-1", 0),
        ("BNODE_QUOTA_BYTES", "1e9", 0),
    ],
)
def test_a_wrong_number_is_refused_by_name(tmp_path, monkeypatch, variable, text, minimum):
    monkeypatch.setenv(variable, text)
    with pytest.raises(StartupError, match=f"{variable} is '{text}'.* at least {minimum}"):
        Settings.from_environment(tmp_path)


def test_a_worker_gets_the_same_settings_from_their_environment(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        for variable, text in {"GPU_SLOTS": " 2 ", "MAX_RETRIES": "0", "CPU_SLOTS": ""}.items():
            patch.setenv(f"BNODE_{variable}", text)
        settings = Settings.from_environment(tmp_path)
    assert (settings.gpu_slots, settings.max_retries, settings.cpu_slots) == (2, 0, 1)
    for variable, text in settings.environment().items():
        monkeypatch.setenv(variable, text)
    assert Settings.from_environment() == settings
