"""Measure AI hardware, judge it against requirements, and name the faulty part."""

__version__ = "0.1.0"
