"""What users install is whole: it runs a job far from the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.serving import SMALL_JOB

CHECKOUT = Path(__file__).parents[1]
FIT = """
import sys, bnode, pandas
frame = pandas.DataFrame({"x": [0.3, 1.1, 0.8, 2.9] * 5, "y": [0.5, 1.6, 1.1, 3.2] * 5})
fit = bnode.fit(frame, {"sampler": {"type": "sgld"}, "run": {"steps": 10}})
assert "Verdict" in fit._repr_html_()
print(bnode.__path__[0].removesuffix("/bnode"), "torch" in sys.modules)
print(fit.predict(frame[:2]).mean.shape)
"""


def python(*arguments, **options):
    return subprocess.check_output([sys.executable, *arguments], text=True, **options)


def test_a_wheel_built_from_the_sdist_runs_a_job(tmp_path):
    python("-m", "build", "--no-isolation", "--outdir", tmp_path, CHECKOUT)
    (wheel,), site = tmp_path.glob("*.whl"), tmp_path / "site"
    python("-m", "pip", "install", "--no-index", "--no-deps", "--target", site, wheel)

    installed = {path.relative_to(site / "bnode") for path in (site / "bnode").rglob("*")}
    for link in (CHECKOUT / ".dev" / "bnode").iterdir():
        files = {path.relative_to(link.parent) for path in link.rglob("*.*") if link.is_dir()}
        files |= {Path(link.name)} if link.is_file() else set()
        assert {path for path in files if path.suffix != ".pyc"} <= installed

    (tmp_path / "job.json").write_text(json.dumps(SMALL_JOB))
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in python("-c", "import bnode.service as s; print(s.__file__)", **elsewhere)
    assert "test       accuracy" in python(site / "bin" / "bnode", "run", "job.json", **elsewhere)
    assert python("-c", FIT, **elsewhere).split() == [str(site), "False", "(2,", "1)"]
