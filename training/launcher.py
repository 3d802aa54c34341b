"""Launches a chain's steps: one by one from Python, or as replays of a CUDA graph."""

import warnings
from typing import Protocol

import torch

from bnode.training.chain import Chain
from bnode.training.streams import on_work_stream, work_stream

# How often to see whether the graph takes more solver steps than any batch still needs.
REVIEW_STEPS = 500


class NonFiniteStepError(RuntimeError):
    """A step's loss, gradient or new weights held NaN or infinity. It was not applied."""


class Launcher(Protocol):
    @property
    def max_round_steps(self) -> int: ...

    def launch(self) -> None: ...

    def settle(self, applied: int) -> None:
        """Hears how many of the round's launches were applied, and deals with the rest."""
        ...

    def hidden_bytes(self) -> int:
        """Memory that the latest step used beyond what the allocator's counters saw."""
        ...


class EagerLauncher:
    # An eager step may raise, and in a longer round would take its neighbours' metrics with it.
    max_round_steps = 1

    def __init__(self, chain: Chain) -> None:
        self._chain = chain

    def launch(self) -> None:
        self._chain.step()

    def settle(self, applied: int) -> None:
        if not applied:
            raise NonFiniteStepError("the loss, its gradient or the new weights were not finite")

    def hidden_bytes(self) -> int:
        return 0


class GraphLauncher:
    """Replays the whole step as one CUDA graph.

    The first step runs eagerly, which also warms up what the capture needs. So does a step whose
    replay was not applied: run eagerly, it either raises the true error or shows that a solve needs
    more steps than the graph had room for. It gets the batch and noise that the replay had, so the
    chain shows no trace of it.
    """

    def __init__(self, chain: Chain) -> None:
        self._chain, self._eager = chain, EagerLauncher(chain)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._working_set_bytes = 0
        self._noise_offsets: list[int] = []
        self._unrolled = [block for block in chain.blocks if block.engine()[0] == "torch"]
        self._steps_unreviewed = 0

    @property
    def max_round_steps(self) -> int:
        return (self._eager if self._graph is None else self._chain).max_round_steps

    def launch(self) -> None:
        if self._graph is not None:
            self._noise_offsets.append(self._chain.generator.get_offset())
            self._graph.replay()
            return
        with on_work_stream(self._chain.device):
            self._eager.launch()

    def settle(self, applied: int) -> None:
        if self._graph is None:
            self._eager.settle(applied)
            self._fit_unrolling()
            self._graph = self._capture()
        elif applied < len(self._noise_offsets):
            self._chain.generator.set_offset(self._noise_offsets[applied])
            self._graph = None
        else:
            self._steps_unreviewed += applied
            if self._steps_unreviewed >= REVIEW_STEPS and self._fit_unrolling():
                self._graph = None  # Freed first, so that two graphs never hold memory at once.
                self._graph = self._capture()
        self._noise_offsets.clear()

    def hidden_bytes(self) -> int:
        return 0 if self._graph is None else self._working_set_bytes

    def _fit_unrolling(self) -> bool:
        """Unrolls each solve to the most steps that it has lately needed. Whether any changed."""
        before = [block.unrolled_steps for block in self._unrolled]
        for block in self._unrolled:
            block.unrolled_steps = int(block.most_attempts)
            block.most_attempts.zero_()
        self._steps_unreviewed = 0
        return before != [block.unrolled_steps for block in self._unrolled]

    def _capture(self) -> torch.cuda.CUDAGraph:
        graph, stream = torch.cuda.CUDAGraph(), work_stream(self._chain.device)
        # Older releases of torch need this; newer ones find the generator and deprecate the call.
        if hasattr(graph, "register_generator_state"):
            with warnings.catch_warnings(action="ignore"):
                graph.register_generator_state(self._chain.generator)
        torch.cuda.reset_peak_memory_stats()
        # The draw writer's thread may wait on an event meanwhile, which global mode forbids.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            self._chain.step()
        self._working_set_bytes = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        return graph
