"""Checks of the machine and the installation, before any job relies on them."""
