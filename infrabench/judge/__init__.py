"""A run and its criteria in, a certificate out. No I/O."""
