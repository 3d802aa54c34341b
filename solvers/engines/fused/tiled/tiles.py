"""How a layer's values lie in the registers and the shared memory of a block. See tile.cuh."""

from dataclasses import dataclass

from bnode.solvers.runtime.headers import ceil_div

# A fragment's rows and columns.
SIDE, NARROW = 16, 8
HALF_BYTES = 2


@dataclass(frozen=True)
class Tile:
    channels: int
    columns: int
    warps_down: int
    warps_across: int

    @classmethod
    def best(cls, channels: int, columns: int, warps: int) -> "Tile":
        """The layout with the fewest fragments a warp, and then with the least to read for them."""
        downs = [down for down in range(warps, 0, -1) if warps % down == 0]
        tiles = (cls(channels, columns, down, warps // down) for down in downs)
        return min(tiles, key=lambda tile: (tile.values, SIDE * tile.high + NARROW * tile.wide))

    @property
    def high(self) -> int:
        return ceil_div(self.channels, SIDE * self.warps_down)

    @property
    def wide(self) -> int:
        return ceil_div(self.columns, NARROW * self.warps_across)

    @property
    def values(self) -> int:
        """How many each thread holds."""
        return 4 * self.high * self.wide

    @property
    def padded_channels(self) -> int:
        return SIDE * self.high * self.warps_down


def round_up(count: int, size: int) -> int:
    return ceil_div(count, size) * size


def halves_bytes(rows: int, channels: int, planes: int) -> int:
    """The shared memory for an operand of the tensor cores, whose rows are padded."""
    return planes * round_up(rows, NARROW) * (channels + NARROW) * HALF_BYTES
