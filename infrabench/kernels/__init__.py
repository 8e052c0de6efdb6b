"""Timed torch and Triton code. Knows nothing of probes or the network."""
