"""bnode's speed beside its peers', through a real server, as a table.

python -m benchmarks.speed                   every row for a GPU
python -m benchmarks.speed --device cpu      the reference model on the CPU
python -m benchmarks.speed chains storing    some rows
"""

import argparse
from functools import partial

from benchmarks.harness import open_bench
from benchmarks.speed import predicting, scaling, steps, storing, waiting
from benchmarks.speed.cases import CASES
from benchmarks.speed.table import print_header, print_rows

COMPARISONS = {
    **{name: partial(steps.compare, name) for name in CASES},
    "methods": steps.methods,
    "waiting": waiting.presets,
    "storing": storing.compare,
    "predicting": predicting.compare,
    "starting": scaling.starting,
    "small": waiting.small_job,
    "scaling": scaling.tenfold,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"some of {', '.join(COMPARISONS)}")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(COMPARISONS):
        parser.error(f"there is no row {min(unknown)}")
    usual = COMPARISONS if options.device == "cuda" else ["reference", "starting", "small"]

    print_header()
    with open_bench(options.device) as bench:
        for name in options.rows or usual:
            print_rows(name, COMPARISONS[name](bench))
        print(f"\n{bench.machine}")


if __name__ == "__main__":
    main()
