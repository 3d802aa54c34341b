"""Linear algebra for kernels, which may not allocate, on matrices of a few dozen rows."""

from bnode.solvers.dynamics.program import Floats, Integers
from bnode.solvers.runtime.jit import inner


@inner
def clear(target: Floats) -> None:
    for i in range(len(target)):
        target[i] = 0


@inner
def copy(source: Floats, target: Floats, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@inner
def accumulate(factor: float, source: Floats, target: Floats) -> None:
    """Adds a multiple of the start of `source` to all of `target`."""
    for i in range(len(target)):
        target[i] += factor * source[i]


@inner
def factorise(matrix: Floats, pivots: Integers) -> None:
    """Replaces a matrix by its LU factors, with partial pivoting and U's diagonal inverted."""
    size = len(pivots)
    for column in range(size):
        pivots[column] = column
        for row in range(column + 1, size):
            if abs(matrix[row, column]) > abs(matrix[pivots[column], column]):
                pivots[column] = row
        for j in range(size):
            _swap(matrix[:, j], column, pivots[column])
        matrix[column, column] = 1 / matrix[column, column]
        for row in range(column + 1, size):
            matrix[row, column] = factor = matrix[row, column] * matrix[column, column]
            for j in range(column + 1, size if factor else 0):
                matrix[row, j] -= factor * matrix[column, j]


@inner
def divide(factors: Floats, pivots: Integers, vector: Floats) -> None:
    """Replaces `vector` by the solution x of A x = vector, for the A that was factorised."""
    size = len(pivots)
    for i in range(size):
        _swap(vector, i, pivots[i])
        total = vector[i]
        for j in range(i):
            total -= factors[i, j] * vector[j]
        vector[i] = total
    for i in range(size - 1, -1, -1):
        total = vector[i]
        for j in range(i + 1, size):
            total -= factors[i, j] * vector[j]
        vector[i] = total * factors[i, i]


@inner
def divide_transposed(factors: Floats, pivots: Integers, vector: Floats) -> None:
    """As `divide`, for the transpose of A."""
    size = len(pivots)
    for i in range(size):
        total = vector[i]
        for j in range(i):
            total -= factors[j, i] * vector[j]
        vector[i] = total * factors[i, i]
    for i in range(size - 1, -1, -1):
        total = vector[i]
        for j in range(i + 1, size):
            total -= factors[j, i] * vector[j]
        vector[i] = total
    for i in range(size - 1, -1, -1):
        _swap(vector, i, pivots[i])


@inner
def _swap(vector: Floats, one: int, other: int) -> None:
    vector[one], vector[other] = vector[other], vector[one]
