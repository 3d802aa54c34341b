"""Presets beside the same network trained with Adam, and the same one without its ODE blocks.

Every job goes over HTTP to a real server. To tune, pass `--split validation`, which shows nothing
of the test split, and try settings with `--set`.
"""

import argparse
from collections.abc import Iterator
from datetime import datetime

from benchmarks.harness import Document, open_bench
from bnode.client import Client
from bnode.client.spec_file import read_spec
from bnode.spec.document import merge

PRESETS = ("mnist-bayes",)
UNFAMILIAR = {"mnist": "fashion-mnist"}
COLUMNS = ("preset", "run", "accuracy", "NLL", "ECE", "AUROC", "seconds", "verdict")


def variants(spec: Document) -> Iterator[tuple[str, Document]]:
    """Each has the preset's data, number of chains and number of steps."""
    yield "sampled", spec
    adam = {"type": "adam", "step_size": {"type": "cosine", "initial": 1e-3}}
    last_step = {"burn_in": spec["run"]["steps"] - 1, "thin": 1}
    chains = spec["sampler"]["chains"]
    yield (
        f"Adam, {chains} network{'s' * (chains > 1)}",
        merge(spec, {"sampler": adam | {"chains": chains}, "run": last_step}),
    )
    layers = [layer for layer in spec["model"]["layers"] if layer["type"] != "ode"]
    yield "sampled, no ODE blocks", merge(spec, {"model": {"layers": layers}})


def measure(client: Client, spec: Document, split: str) -> list[str]:
    """The time is from the worker's start to the final report."""
    job = client.wait(client.submit(spec)["id"])
    if job["state"] != "succeeded":
        return [str(job["error"])]
    report = client.report(job["id"])
    client.delete(job["id"])
    scores, separation = report["scores"][split], report["scores"][split]["out_of_distribution"]
    started, finished = (
        datetime.fromisoformat(str(job[key])) for key in ("started_at", "finished_at")
    )
    divergences = f", {count} divergences" if (count := len(report["divergences"])) else ""
    return [
        f"{scores['accuracy']:.2%}",
        f"{scores['nll']:.4f}",
        f"{scores['ece']:.4f}",
        f"{separation['auroc']['entropy']:.3f}" if separation else "",
        f"{(finished - started).total_seconds():.0f}",
        report["verdict"]["status"] + divergences,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=PRESETS)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--split", choices=("validation", "test"), default="test")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--alone", action="store_true", help="leave out the two baselines")
    arguments = parser.parse_args()

    print("|", " | ".join(COLUMNS), "|", f"\n{'|---' * len(COLUMNS)}|")
    with open_bench(arguments.device) as bench:
        for preset in arguments.presets:
            asked = read_spec(preset, [f"run.device={arguments.device}", *arguments.set])
            spec = bench.client.validate(asked)["spec"]
            spec["data"]["out_of_distribution"] = UNFAMILIAR.get(spec["data"]["dataset"])
            for name, variant in list(variants(spec))[: 1 if arguments.alone else None]:
                cells = preset, name, *measure(bench.client, variant, arguments.split)
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
