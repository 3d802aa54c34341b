"""A table as time series. Light enough for the API process."""
