"""Whether network jobs that name no step size give the right posterior, and stay stable.

python -m benchmarks.posteriors widths     linear and logistic regressions, against exact answers
python -m benchmarks.posteriors tables     small networks on UCI tables
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

from benchmarks.posteriors import tables, widths

SUITES = {"widths": widths, "tables": tables}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--processes", type=int, default=1)
    arguments = parser.parse_args()
    suite, passed = SUITES[arguments.suite], 0
    print("|", " | ".join(suite.HEADER), "|", f"\n{'|---' * len(suite.HEADER)}|")
    with ProcessPoolExecutor(arguments.processes, get_context("spawn")) as pool:
        for sound, row in pool.map(partial(suite.measure, device=arguments.device), suite.CASES):
            passed += sound
            print("|", " | ".join(row), "|", *["FAILS"] * (not sound), flush=True)
    print(f"\n{passed} of {len(suite.CASES)} pass")
    raise SystemExit(passed < len(suite.CASES))


if __name__ == "__main__":
    main()
