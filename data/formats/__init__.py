"""The file formats of uploads. A new one is a file here and a line in FORMATS."""

from bnode.data.formats.delimited import DELIMITED
from bnode.data.formats.hdf5 import HDF5
from bnode.data.formats.idx import IDX
from bnode.data.formats.images import IMAGES
from bnode.data.formats.npy import NPY
from bnode.data.formats.xlsx import XLSX

# The first that recognises a file gets it. Text has no signature, so it comes last.
FORMATS = (
    HDF5,
    NPY,
    IDX,
    IMAGES,
    XLSX,
    DELIMITED,
)
