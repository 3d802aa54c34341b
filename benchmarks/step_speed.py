"""One SGLD step in bnode and in its peers, which go on from bnode's weights.

python -m benchmarks.step_speed            the reference model, against diffrax and torchdiffeq
python -m benchmarks.step_speed --odenet   a convolutional field, against torchdiffeq
"""

import argparse

import numpy as np

from benchmarks.harness import open_bench

REPEATS = 5
THIN = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--odenet", action="store_true")
    parser.add_argument("--warm-steps", type=int, default=2100, help="taken before any timing")
    parser.add_argument("--timed-steps", type=int, default=1000, help="bnode's, in each repeat")
    options = parser.parse_args()
    preset = "mnist-odenet" if options.odenet else "mnist-sgld"

    with open_bench(options.device) as bench:
        job = bench.run_job(options.warm_steps + REPEATS * options.timed_steps, THIN, preset)
        # A step's time runs from the end of the one before, so these add up to the wall clock.
        timed = bench.client.metrics(job["id"], start=options.warm_steps + 1)["values"]
        results = {
            "bnode": {
                "step_seconds": np.reshape(timed["step_seconds"], (REPEATS, -1)).mean(axis=1),
                "loss": np.median(timed["loss"]),
                "nfe": np.mean(timed["nfe"]),
            }
        }
        problem = bench.write_problem(job, draw=options.warm_steps // THIN - 1)
        for unit in () if options.odenet else ("batch", "sample"):
            results[f"diffrax, one solve a {unit}"] = bench.run_peer("diffrax", problem, unit)
        results["torchdiffeq"] = bench.run_peer("torchdiffeq", problem, preset)

    ours = np.median(results["bnode"]["step_seconds"])
    print(
        f"{'':28} {'ms a step':>9} {'least':>8} {'most':>8} {'ratio':>7} {'loss':>6} {'calls':>6}"
    )
    for name, result in results.items():
        least, median, most = 1000 * np.quantile(result["step_seconds"], [0, 0.5, 1])
        calls = f"{result['nfe']:.1f}" if "nfe" in result else ""
        print(
            f"{name:28} {median:9.3f} {least:8.3f} {most:8.3f} {median / 1000 / ours:7.1f} "
            f"{result['loss']:6.3f} {calls:>6}  {result.get('version', '')}"
        )


if __name__ == "__main__":
    main()
