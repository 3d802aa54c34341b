"""Lays out a NetCDF file in a process of its own, so that HDF5 cannot bloat or crash the server."""

import subprocess
import sys
import threading
from functools import lru_cache

from bnode.service.settings import environment_without_token

COMMAND = (sys.executable, "-P", "-m", "bnode.posterior.export.netcdf_skeleton")
TIMEOUT_SECONDS = 300

_one_child = threading.Lock()


@lru_cache(maxsize=16)
def lay_out(plan: str) -> str:
    """The answer is kept, since a reader may ask for one file in many ranges."""
    with _one_child:
        return subprocess.check_output(
            COMMAND, input=plan, text=True, env=environment_without_token(), timeout=TIMEOUT_SECONDS
        )
