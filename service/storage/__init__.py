"""Keeps the database and the files of its jobs in agreement: claims, sweeps and recovers them."""
