"""Runs one job on one device, with no HTTP or SQL in sight."""
