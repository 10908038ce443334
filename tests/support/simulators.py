"""Functions that other processes can import."""

import os


def logged(x, path):
    with open(path, "ab") as log:
        log.write(b".")
    return x @ x


def deadly(x):
    if x @ x < 0.04:
        os._exit(1)
    return x @ x
