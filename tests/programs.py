"""What some tests need beyond the `dev` extra. Without it they skip, and in CI they fail."""

import importlib.util
import os
import shutil
from pathlib import Path
from typing import NoReturn

import pytest

SOURCES = {
    "chromium": "install it (Debian: apt-get install chromium)",
    "docker-compose": "install it (micromamba create -p DIR -c conda-forge docker-compose) and "
    "add DIR/bin to PATH",
    "initdb": "install PostgreSQL (Debian: apt-get install postgresql) and add its bin/ to PATH",
    "ip": "install iproute2 (Debian: apt-get install iproute2)",
    "unshare": "install util-linux, on Linux",
    "weed": "install SeaweedFS (micromamba create -p DIR -c conda-forge seaweedfs) and add "
    "DIR/bin to PATH",
}


def require_program(name: str) -> Path:
    if (found := shutil.which(name)) is None:
        unavailable(f"needs the program {name}: {SOURCES[name]}")
    return Path(found)


def require_extra(extra: str, module: str) -> None:
    if importlib.util.find_spec(module) is None:
        unavailable(f"needs the module {module}: pip install --editable '.[{extra}]'")


def unavailable(reason: str) -> NoReturn:
    if os.environ.get("BNODE_TEST_REQUIRE_ALL"):
        pytest.fail(f"BNODE_TEST_REQUIRE_ALL is set, and this test {reason}", pytrace=False)
    pytest.skip(reason)
