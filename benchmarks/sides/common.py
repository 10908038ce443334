"""What all sides of a row agree on."""

BOUND = 5.0
GA_SIGMA = 0.05


def sphere(x):
    return (x * x).sum(-1)
