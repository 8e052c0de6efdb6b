"""Passive readers, one file each."""
