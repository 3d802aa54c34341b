"""The few CUDA streams on which a process runs its networks.

A graph cannot be captured on the default stream, and cuBLAS keeps tens of megabytes of workspace
for each stream that it has seen. So eager work goes to the capture's streams too.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import cycle
from typing import TypeVar

import torch

from bnode.spec.network.estimate import CHAINS_AT_ONCE

Result = TypeVar("Result")


def work_stream(device: torch.device) -> torch.cuda.Stream:
    return _lanes(device)[0]


@contextmanager
def on_work_stream(device: torch.device) -> Iterator[None]:
    """In order with the current stream's work before it and after it."""
    if device.type != "cuda":
        yield
        return
    outer, stream = torch.cuda.current_stream(device), work_stream(device)
    stream.wait_stream(outer)
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        outer.wait_stream(stream)


def capture(
    work: Callable[[], None], device: torch.device, generators: Iterable[torch.Generator]
) -> torch.cuda.CUDAGraph:
    """Records `work`, which draws its random numbers from the `generators`, without doing it."""
    graph = torch.cuda.CUDAGraph()
    # Older releases of torch need this; newer ones find the generator and deprecate the call.
    if hasattr(graph, "register_generator_state"):
        with warnings.catch_warnings(action="ignore"):
            for generator in generators:
                graph.register_generator_state(generator)
    # A draw writer's thread may wait on an event meanwhile, which global mode forbids.
    with torch.cuda.graph(graph, stream=work_stream(device), capture_error_mode="thread_local"):
        work()
    return graph


def side_by_side(device: torch.device, tasks: Sequence[Callable[[], Result]]) -> list[Result]:
    """On a GPU each task gets a stream, and so a branch of the graph that is being captured.

    One task's small kernels then fill the gaps between another's.
    """
    if device.type != "cuda":
        return [task() for task in tasks]
    outer, lanes, results = torch.cuda.current_stream(device), _lanes(device)[: len(tasks)], []
    others = [lane for lane in lanes if lane != outer]
    for lane in others:
        lane.wait_stream(outer)
    try:
        for task, lane in zip(tasks, cycle(lanes)):
            with torch.cuda.stream(lane):
                results.append(task())
    finally:
        for lane in others:
            outer.wait_stream(lane)
    return results


@cache
def _lanes(device: torch.device) -> list[torch.cuda.Stream]:
    # Urgent, so that a side stream gets only what these leave.
    return [torch.cuda.Stream(device, priority=-1) for _ in range(CHAINS_AT_ONCE)]
