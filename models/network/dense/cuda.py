"""What kernels/dense.cuh has to be told of a `DensePosterior`: its constants and its tables."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from bnode.models.network.dense.posterior import DensePosterior
from bnode.models.network.dense.program import Head, Kind, Operation, Program
from bnode.models.network.likelihoods import LEAST_NOISE
from bnode.solvers.runtime.headers import WARP, ceil_div, declare, literal

SOURCES = [Path(__file__).parents[1] / "kernels" / it for it in ("dense.cuh", "dense_program.cuh")]
PITCH = WARP + 4


@dataclass(frozen=True)
class DenseLayout:
    """How a block of `warps` warps holds a program's weights in shared memory."""

    program: Program
    parameters: int
    tensors: int
    table_columns: int
    warps: int

    @classmethod
    def of(cls, posterior: DensePosterior, warps: int) -> "DenseLayout":
        sizes = posterior.size, len(posterior.priors), posterior.table.shape[1]
        return cls(posterior.program, *sizes, warps)

    @property
    def shared_bytes(self) -> int:
        """At least the size of the struct `Shared`."""
        own = self._staged_rows * PITCH + self.parameters + 4
        return 4 * (self._padded_parameters + self.warps * own + 2 * self.parameters) + 32

    def constants(self) -> str:
        program = self.program
        integers = {kind.name: int(kind) for kind in (*Kind, *Head)} | {
            "WARPS": self.warps,
            "PARAMETERS": self.parameters,
            "PADDED_PARAMETERS": self._padded_parameters,
            "STAGED_ROWS": self._staged_rows,
            "TENSORS": self.tensors,
            "TABLE_COLUMNS": self.table_columns,
            "ROWS": program.rows,
            "INPUTS": program.inputs,
            "HEAD": int(program.head),
            "FIRST_OUTPUT": program.outputs.start,
            "OUTPUTS": len(program.outputs),
            "FIRST_NOISE": program.noises.start,
            "OPERATION_COUNT": len(program.operations),
        }
        fields = ", ".join(Operation._fields[:-1])
        rows = tuple(
            (int(it.kind), *it[1:], *self._padded.get(it.matrix, (0, 0)))
            for it in program.operations
        )
        return (
            f"{declare(integers, {'LEAST_NOISE': LEAST_NOISE})}\n"
            f"struct Operation {{ int {fields}; float factor; int padded_matrix, padded_bias; }};\n"
            f"constexpr Operation OPERATIONS[] = {literal(rows)};"
        )

    def tables(self, posterior: DensePosterior, device: torch.device) -> tuple[Tensor, ...]:
        """The first three members of the struct `Problem`."""
        places = [
            place
            for it in self._affine
            for first, bias in [self._padded[it.matrix]]
            for row in [
                *(range(at, at + it.inputs) for at in range(first, bias, _padded(it.inputs) or 1)),
                range(bias, bias + it.width),
            ]
            for place in row
        ]
        priors = torch.tensor(posterior.priors, dtype=torch.float32)
        parts = posterior.tiles(WARP), torch.tensor(places, dtype=torch.int32), priors
        return tuple(part.to(device) for part in parts)

    @cached_property
    def _affine(self) -> list[Operation]:
        """One operation for each matrix, in their order in a position."""
        by_place = {it.matrix: it for it in self.program.operations if it.kind is Kind.AFFINE}
        return [by_place[at] for at in sorted(by_place)]

    @cached_property
    def _padded(self) -> dict[int, tuple[int, int]]:
        """By a matrix's place in a position, its place and its bias's among the padded weights."""
        places, first = {}, 0
        for it in self._affine:
            places[it.matrix] = first, (bias := first + it.width * _padded(it.inputs))
            first = bias + _padded(it.width)
        return places

    @property
    def _padded_parameters(self) -> int:
        last = self._affine[-1]
        return self._padded[last.matrix][1] + _padded(last.width)

    @property
    def _staged_rows(self) -> int:
        return max(it.width + it.inputs for it in self._affine)


def _padded(count: int) -> int:
    return 4 * ceil_div(count, 4)
