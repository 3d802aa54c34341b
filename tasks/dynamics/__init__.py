"""A system of ODEs that is fitted to time series."""
