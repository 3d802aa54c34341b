import subprocess
import sys

CALLEE = """
from bnode.solvers.runtime.jit import inner

@inner
def answer():
    return {}
"""
CALLER = """
from bnode.callee import answer
from bnode.solvers.runtime.jit import kernel

@kernel
def ask():
    return answer()
"""
# As a later process would: nothing of the modules is left but what is on disk.
SESSIONS = f"""
import importlib, pathlib, sys, bnode
folder = pathlib.Path(sys.argv[1])
bnode.__path__ = [*bnode.__path__, str(folder)]
(folder / "caller.py").write_text({CALLER!r})
for value in (1, 1, 2):
    (folder / "callee.py").write_text({CALLEE!r}.format(value))
    ask = importlib.import_module("bnode.caller").ask
    print(ask(), len(ask.stats.cache_hits))
    del sys.modules["bnode.caller"], sys.modules["bnode.callee"]
    sys.modules["bnode.solvers.runtime.jit"]._fingerprint.cache_clear()
"""


def test_a_kernel_is_cached_in_the_home_until_a_file_that_it_calls_changes(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR")
    monkeypatch.setenv("BNODE_HOME", str(tmp_path))
    printed = subprocess.check_output([sys.executable, "-B", "-c", SESSIONS, tmp_path], text=True)
    assert printed.splitlines() == ["1 0", "1 1", "2 0"]
    assert len(list((tmp_path / "kernels").iterdir())) == 2
