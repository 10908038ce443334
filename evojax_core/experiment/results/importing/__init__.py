"""Reads runs that other programs have logged, as the cells of a `Study`."""
