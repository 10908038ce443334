"""Tuned array code, written once: random draws, ordering, packed bits and long counts."""
