"""One SGLD step of the reference model in bnode, diffrax and torchdiffeq.

python -m benchmarks.step_speed
"""

import argparse

import numpy as np

from benchmarks.harness import open_bench

REPEATS = 5
THIN = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--warm-steps", type=int, default=2100, help="taken before any timing")
    parser.add_argument("--timed-steps", type=int, default=1000, help="bnode's, in each repeat")
    options = parser.parse_args()

    with open_bench(options.device) as bench:
        job = bench.run_reference_job(options.warm_steps + REPEATS * options.timed_steps, THIN)
        # A step's time runs from the end of the one before, so these add up to the wall clock.
        timed = bench.client.metrics(job["id"], start=options.warm_steps + 1)["values"]
        results = {
            "bnode": {
                "step_seconds": np.reshape(timed["step_seconds"], (REPEATS, -1)).mean(axis=1),
                "loss": np.mean(timed["loss"]),
            }
        }
        problem = bench.write_problem(job, draw=options.warm_steps // THIN - 1)
        results["diffrax, one solve a batch"] = bench.run_peer("diffrax", problem, "batch")
        results["diffrax, one solve a sample"] = bench.run_peer("diffrax", problem, "sample")
        results["torchdiffeq"] = bench.run_peer("torchdiffeq", problem)

    ours = np.median(results["bnode"]["step_seconds"])
    print(f"{'':28} {'ms a step':>9} {'least':>8} {'most':>8} {'ratio':>7} {'loss':>6}  version")
    for name, result in results.items():
        least, median, most = 1000 * np.quantile(result["step_seconds"], [0, 0.5, 1])
        print(
            f"{name:28} {median:9.3f} {least:8.3f} {most:8.3f} {median / 1000 / ours:7.1f} "
            f"{result['loss']:6.3f}  {result.get('version', '')}"
        )


if __name__ == "__main__":
    main()
