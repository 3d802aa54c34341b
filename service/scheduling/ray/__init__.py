"""Runs jobs on a Ray cluster, over HTTP. No process of bnode's ever imports Ray."""
