"""How good bnode's default posteriors are, and how soon they come, beside their targets.

python -m benchmarks.targets                       every row, on a GPU
python -m benchmarks.targets tables --device cpu   some rows

Every job goes over HTTP to a real server. `BNODE_TEST_DATA` is a folder that has the UCI tables.
"""

import argparse

from benchmarks.harness import open_bench
from benchmarks.targets import images, mile, tables

ROWS = {
    "tables": tables.defaults,
    "ensembles": tables.ensembles,
    "tables-no-ode": tables.without_ode,
    "mile": mile.race,
    "converged": images.converged,
    "best": images.best,
    "best-no-ode": images.without_ode,
}
HEADER = "what", "run", "measured", "target"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"some of {', '.join(ROWS)}")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--seeds", type=int, default=5, help="images get at most three")
    arguments = parser.parse_args()
    print("|", " | ".join(HEADER), "|", f"\n{'|---' * len(HEADER)}|")
    with open_bench(arguments.device) as bench:
        for name in arguments.rows or ROWS:
            for row in ROWS[name](bench, range(1, arguments.seeds + 1)):
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
