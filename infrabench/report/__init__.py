"""A certificate as terminal text, HTML or JUnit."""
