"""The file formats of uploads. A new one is a `Format` in a file here, and an item of FORMATS."""

from bnode.data.formats.delimited import Delimited
from bnode.data.formats.hdf5 import Hdf5
from bnode.data.formats.images import Images
from bnode.data.formats.npy_and_idx import Idx, Npy
from bnode.data.formats.parquet import Parquet
from bnode.data.formats.xlsx import Xlsx

# The first that recognises a file gets it. Text has no signature, so it comes last.
FORMATS = (Hdf5(), Npy(), Idx(), Images(), Xlsx(), Parquet(), Delimited())
