"""Starts one-shot agents through Slurm, SSH or Kubernetes, and removes them."""
