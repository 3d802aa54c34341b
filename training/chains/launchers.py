"""Launches a job's steps: one by one from Python, or as replays of a CUDA graph."""

import torch

from bnode.spec.timeline import Phase
from bnode.training.chains.group import ChainGroup
from bnode.training.chains.streams import capture, on_work_stream

# How often to see whether the graph takes more solver steps than any batch still needs.
REVIEW_STEPS = 500


class EagerLauncher:
    """Runs each step from Python."""

    # An eager step may raise, and in a longer round would take its neighbours' metrics with it.
    max_round_steps = 1

    def __init__(self, group: ChainGroup) -> None:
        self._group = group

    @property
    def round_steps(self) -> int:
        """The most steps that the next round may take."""
        return self.max_round_steps

    def launch(self) -> None:
        with on_work_stream(self._group.device):
            self._group.step()

    def settle(self, applied: int) -> None:
        """Hears how many of the round's launches were applied, and deals with the rest."""
        if not applied:
            raise self._group.refusal()

    def reset(self) -> None:
        """Hears that the chains have gone back to an earlier state."""

    def hidden_bytes(self) -> int:
        """Memory that the latest step used beyond what the allocator's counters saw."""
        return 0


class GraphLauncher(EagerLauncher):
    """Replays the whole step as one CUDA graph.

    A phase's first step runs eagerly, which also warms up what the capture needs. So does a step
    whose replay was not applied: run eagerly, it either raises the true error or shows that a solve
    needs more steps than the graph had room for. It gets the batches and noise that the replay had,
    so the chains show no trace of it.
    """

    def __init__(self, group: ChainGroup) -> None:
        super().__init__(group)
        self.max_round_steps = group.max_round_steps
        self._generators = [chain.generator for chain in group.chains]
        self._launched_phase: Phase | None = None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._working_set_bytes = 0
        self._noise_offsets: list[list[int]] = []
        blocks = (block for chain in group.chains for block in chain.ode_blocks)
        self._unrolled = [block for block in blocks if block.engine()[0] == "torch"]
        self._steps_unreviewed = 0

    @property
    def round_steps(self) -> int:
        return 1 if self._graph is None else self.max_round_steps

    def launch(self) -> None:
        self._launched_phase = self._group.phase
        if self._graph is None:
            super().launch()
        else:
            self._noise_offsets.append([each.get_offset() for each in self._generators])
            self._graph.replay()

    def settle(self, applied: int) -> None:
        if self._group.phase is not self._launched_phase:
            self._graph = None
        elif self._graph is None:
            super().settle(applied)
            self._fit_unrolling()
            self._graph = self._capture()
        elif applied < len(self._noise_offsets):
            for each, offset in zip(self._generators, self._noise_offsets[applied], strict=True):
                each.set_offset(offset)
            self._graph = None
        else:
            self._steps_unreviewed += applied
            if self._steps_unreviewed >= REVIEW_STEPS and self._fit_unrolling():
                self._graph = None  # Freed first, so that two graphs never hold memory at once.
                self._graph = self._capture()
        self._noise_offsets.clear()

    def reset(self) -> None:
        self._graph = None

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
        torch.cuda.reset_peak_memory_stats()
        graph = capture(self._group.step, self._group.device, self._generators)
        self._working_set_bytes = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        return graph
