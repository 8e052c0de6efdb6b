"""Runs probes on a node and streams the results."""
