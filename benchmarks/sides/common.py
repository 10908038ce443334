"""What all sides of a row agree on."""

BOUND = 5.0
GA_SIGMA = 0.05
CMA_START = 3.0
CMA_POPULATION = 10
DE_WEIGHTS = [0.4, 0.6, 0.8]


def sphere(x):
    return (x * x).sum(-1)


def after(preparation, work):
    def both():
        preparation()
        return work()

    return both
