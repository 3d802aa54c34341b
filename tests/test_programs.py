import pytest

from tests.programs import require_program


@pytest.mark.parametrize(("in_ci", "outcome"), [("", pytest.skip), ("1", pytest.fail)])
def test_a_missing_program_is_a_skip_except_in_ci(monkeypatch, tmp_path, in_ci, outcome):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("BNODE_TEST_REQUIRE_ALL", in_ci)
    with pytest.raises(outcome.Exception, match="weed: install SeaweedFS"):
        require_program("weed")
