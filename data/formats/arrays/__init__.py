"""From the named arrays of an HDF5, NumPy or IDX file to examples and their labels."""
