"""Equations from the Feynman lectures, after Udrescu and Tegmark's "AI Feynman" (2020).

Each has two to five variables once its physical constants take their SI values. They are in the
lectures' order. `HELD_OUT` is 20 of them at even steps, and defaults are tuned only on the others.
Each variable is uniform on 1 to 5 times a magnitude that suits its kind.
"""

import ast

import numpy as np

CONSTANTS = {
    "pi": np.pi,
    "c": 299_792_458.0,
    "G": 6.6743e-11,
    "g": 9.80665,
    "hbar": 1.054571817e-34,
    "kB": 1.380649e-23,
    "eps": 8.8541878128e-12,
    "muB": 9.2740100783e-24,
}
# By a variable's name without its digits.
MAGNITUDES = {
    **dict.fromkeys(["theta", "sigma", "x", "y", "z", "k", "mu", "n", "chi", "B", "F", "a"], 1.0),
    **{"M": 1e30, "R": 1e11, "m": 1e-27, "q": 1e-19, "r": 1e-10, "d": 1e-10, "lam": 1e-9},
    **{"v": 4e7, "u": 4e7, "w": 1e2, "omega": 1e13, "t": 1e-8, "f": 1e-1},
    **{"T": 1e2, "E": 1e3, "U": 1e-21, "p": 1e-30, "P": 1e5, "V": 1e-3, "N": 1e22, "I": 1e-2},
    **{"rho": 1e3, "mom": 1e-23, "C": 1e-6, "A": 1e-4, "K": 1e9, "Y": 1e10},
    **{"volt": 2e-3, "h": 2e4, "s": 2e-14, "gamma": 2.5, "alpha": 1e-1},
}
EQUATIONS = {
    "I.6.2": "exp(-(theta / sigma)**2 / 2) / (sqrt(2 * pi) * sigma)",
    "I.6.2b": "exp(-((theta - theta1) / sigma)**2 / 2) / (sqrt(2 * pi) * sigma)",
    "I.8.14": "sqrt((x2 - x1)**2 + (y2 - y1)**2)",
    "I.10.7": "m / sqrt(1 - v**2 / c**2)",
    "I.12.1": "mu * F",
    "I.12.2": "q1 * q2 / (4 * pi * eps * r**2)",
    "I.12.4": "q / (4 * pi * eps * r**2)",
    "I.12.5": "q * E",
    "I.12.11": "q * (E + B * w * sin(theta))",
    "I.13.4": "m * (w1**2 + w2**2 + w3**2) / 2",
    "I.13.12": "G * M1 * M2 * (1 / R2 - 1 / R1)",
    "I.14.3": "m * g * z",
    "I.14.4": "k * x**2 / 2",
    "I.15.3x": "(x - u * t) / sqrt(1 - u**2 / c**2)",
    "I.15.3t": "(t - u * x / c**2) / sqrt(1 - u**2 / c**2)",
    "I.15.10": "m * v / sqrt(1 - v**2 / c**2)",
    "I.16.6": "(u + v) / (1 + u * v / c**2)",
    "I.18.4": "(M1 * R1 + M2 * R2) / (M1 + M2)",
    "I.18.12": "x * F * sin(theta)",
    "I.18.14": "m * r * w * sin(theta)",
    "I.24.6": "m * (omega**2 + omega0**2) * r**2 / 4",
    "I.25.13": "q / C",
    "I.26.2": "arcsin(f * sin(theta))",
    "I.27.6": "1 / (1 / x1 + n / x2)",
    "I.29.16": "sqrt(x1**2 + x2**2 - 2 * x1 * x2 * cos(theta1 - theta2))",
    "I.30.3": "I * sin(n * theta / 2)**2 / sin(theta / 2)**2",
    "I.30.5": "arcsin(d / (n * lam))",
    "I.32.5": "q**2 * a**2 / (6 * pi * eps * c**3)",
    "I.32.17": "eps * c * E**2 / 2 * 8 * pi * r**2 / 3 * omega**4 / (omega**2 - omega0**2)**2",
    "I.34.8": "q * v * B / p",
    "I.34.10": "omega / (1 - v / c)",
    "I.34.14": "(1 + v / c) / sqrt(1 - v**2 / c**2) * omega",
    "I.37.4": "I1 + I2 + 2 * sqrt(I1 * I2) * cos(theta)",
    "I.38.12": "4 * pi * eps * hbar**2 / (m * q**2)",
    "I.39.10": "3 / 2 * P * V",
    "I.39.11": "P * V / (gamma - 1)",
    "I.39.22": "N * kB * T / V",
    "I.40.1": "N * exp(-m * g * h / (kB * T))",
    "I.41.16": "hbar * omega**3 / (pi**2 * c**2 * (exp(hbar * omega / (kB * T)) - 1))",
    "I.43.16": "mu * q * volt / x",
    "I.43.31": "mu * kB * T",
    "I.43.43": "kB * w / ((gamma - 1) * A)",
    "I.44.4": "N * kB * T * log(V2 / V1)",
    "I.47.23": "sqrt(gamma * P / rho)",
    "I.48.20": "m * c**2 / sqrt(1 - v**2 / c**2)",
    "I.50.26": "x * (cos(omega * s) + alpha * cos(omega * s)**2)",
    "II.2.42": "k * (T2 - T1) * A / x",
    "II.3.24": "F / (4 * pi * R**2)",
    "II.4.23": "q / (4 * pi * eps * r)",
    "II.6.11": "p * cos(theta) / (4 * pi * eps * r**2)",
    "II.6.15a": "3 * p * r3 * sqrt(r1**2 + r2**2) / (4 * pi * eps * r**5)",
    "II.6.15b": "3 * p * cos(theta) * sin(theta) / (4 * pi * eps * r**3)",
    "II.8.7": "3 / 5 * q**2 / (4 * pi * eps * d)",
    "II.10.9": "C / (eps * (1 + chi))",
    "II.11.3": "q * E / (m * (omega0**2 - omega**2))",
    "II.11.17": "N * (1 + mom * E * cos(theta) / (kB * T))",
    "II.11.20": "N * p**2 * E / (3 * kB * T)",
    "II.11.27": "f * alpha / (1 - f * alpha / 3) * eps * E",
    "II.11.28": "1 + f * alpha / (1 - f * alpha / 3)",
    "II.13.17": "2 * I / (4 * pi * eps * c**2 * x)",
    "II.13.23": "rho / sqrt(1 - v**2 / c**2)",
    "II.13.34": "rho * v / sqrt(1 - v**2 / c**2)",
    "II.15.4": "-mom * B * cos(theta)",
    "II.15.5": "-p * E * cos(theta)",
    "II.21.32": "q / (4 * pi * eps * r * (1 - v / c))",
    "II.34.2a": "q * v / (2 * pi * r)",
    "II.34.2": "q * v * r / 2",
    "II.34.11": "k * q * B / (2 * m)",
    "II.34.29a": "q * hbar / (2 * m)",
    "II.34.29b": "k * muB * B * n",
    "II.35.18": "N / (exp(U * B / (kB * T)) + exp(-U * B / (kB * T)))",
    "II.35.21": "N * U * tanh(U * B / (kB * T))",
    "II.37.1": "mom * (1 + chi) * B",
    "II.38.3": "Y * A * x / z",
    "II.38.14": "Y / (2 * (1 + sigma))",
    "III.4.32": "1 / (exp(hbar * omega / (kB * T)) - 1)",
    "III.4.33": "hbar * omega / (exp(hbar * omega / (kB * T)) - 1)",
    "III.7.38": "2 * mom * B / hbar",
    "III.8.54": "sin(U * s / hbar)**2",
    "III.10.19": "mom * sqrt(B1**2 + B2**2 + B3**2)",
    "III.13.18": "2 * U * d**2 * K / hbar",
    "III.14.14": "I * (exp(q * volt / (kB * T)) - 1)",
    "III.15.12": "2 * U * (1 - cos(K * d))",
    "III.15.14": "hbar**2 / (2 * U * d**2)",
    "III.15.27": "2 * pi * alpha / (n * d)",
    "III.17.37": "k * (1 + alpha * cos(theta))",
    "III.19.51": "-m * q**4 / (2 * (4 * pi * eps)**2 * hbar**2 * n**2)",
    "III.21.20": "-rho * q * A / m",
}
HELD_OUT = [list(EQUATIONS)[i] for i in np.linspace(0, len(EQUATIONS) - 1, 20).round().astype(int)]
TUNING = [name for name in EQUATIONS if name not in HELD_OUT]


def examples(name, rows, generator, *, outside=False):
    """Inputs and targets. With `outside`, every variable lies beyond the range of the others."""
    code = compile(EQUATIONS[name], name, "eval")
    names = {node.id for node in ast.walk(ast.parse(EQUATIONS[name])) if isinstance(node, ast.Name)}
    functions = {name: getattr(np, name) for name in names if callable(getattr(np, name, None))}
    variables = sorted(names - set(functions) - set(CONSTANTS))
    units = generator.uniform(1, 5, (rows, len(variables)))
    if outside:
        units = np.where(units < 2, units / 2, 5 + (units - 2) / 2)
    inputs = units * [MAGNITUDES[variable.rstrip("0123456789")] for variable in variables]
    return inputs, eval(code, CONSTANTS | functions | dict(zip(variables, inputs.T, strict=True)))
