"""Selection, crossover, mutation and survival. Each operator is also a pure function."""
