"""The default neural ODE on the cascaded tanks, from the unedited file, through a real server.

python -m benchmarks.dynamics.tanks cascaded_tanks.csv
"""

import argparse
from pathlib import Path

from benchmarks.harness import open_bench
from benchmarks.targets.jobs import finish
from bnode.client.spec_file import read_spec

SPEC = Path(__file__).parents[2] / "examples" / "tanks.yaml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with open_bench("cpu") as bench:
        bench.client.upload(arguments.table, name="tanks")
        run = finish(bench, read_spec(str(SPEC)) | {"run": {"seed": arguments.seed}})
    verdict, mixing = run.report["verdict"], run.report["diagnostics"]["mixing"]
    for record, split in {"estimation": "train", "test": "validation"}.items():
        scores = run.report["scores"][split]
        print(
            f"{record}: RMSE {scores['rmse']:.3f} V, where a constant has "
            f"{scores['blind_rmse']:.2f}; 90% bands hold {scores['coverage']:.1%}"
        )
    print(
        f"{run.seconds:.0f} s; R-hat {mixing['rhat']['worst_tenth']:.2f}; {verdict['status']}:",
        ", ".join(finding["code"] for finding in verdict["findings"]),
    )


if __name__ == "__main__":
    main()
