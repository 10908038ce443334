"""The default step sizes on trained and on fresh classifiers: `python -m benchmarks.fine_tuning`.

Each row gives the error rates in percent on the held-out third of scikit-learn's digits. The
uncalibrated column has the step sizes that a fresh model gets, whatever the model's response.
With `--validation`, half of that third chooses the best model, and the other half is held out.
"""

import argparse

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits

import evojax_core as evo
from evojax_core.problems.neural.data import default_loss

TRAINING_EXAMPLES = 1200
# He's initialisation is this much wider than Equinox's.
HE_SCALE = 6**0.5


class Uncalibrated(evo.Weights):
    may_be_trained = False


def error_rate(logits, labels):
    return jnp.mean(logits.argmax(axis=-1) != labels, dtype=jnp.float32)


@eqx.filter_jit
def pretrained(model, inputs, labels, steps):
    """The model after some steps of Adam on the cross-entropy."""
    weights, rest = eqx.partition(model, eqx.is_array)
    optimizer = optax.adam(3e-3)

    def loss(weights, rows):
        return default_loss(jax.vmap(eqx.combine(weights, rest))(inputs[rows]), labels[rows])

    def step(index, carry):
        rows = jax.random.randint(jax.random.key(index), (64,), 0, len(inputs))
        updates, state = optimizer.update(jax.grad(loss)(carry[0], rows), carry[1])
        return optax.apply_updates(carry[0], updates), state

    weights, _ = jax.lax.fori_loop(0, steps, step, (weights, optimizer.init(weights)))
    return eqx.combine(weights, rest)


def calibration_errors(run, model, loss, seen, held_out):
    problem = evo.problems.supervised(
        model, *seen, held_out=held_out, loss=loss, measure=error_rate
    )
    figures = [error_rate(jax.vmap(model)(held_out[0]), held_out[1])]
    for space in (problem.space, Uncalibrated(model)):
        errors = run(problem.replace(space=space)).held_out
        figures += [np.median(errors), errors.max()]
    return figures


def validation_errors(run, model, loss, seen, unseen):
    validation, held_out = zip(*(np.array_split(array, 2) for array in unseen), strict=True)
    sets = {"validation": validation, "held_out": held_out}
    best = run(evo.problems.supervised(model, *seen, **sets, loss=loss, measure=error_rate))
    figures = []
    for name, (inputs, labels) in sets.items():
        errors = getattr(best, name)
        figures += [error_rate(jax.vmap(model)(inputs), labels), np.median(errors), errors.max()]
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--generations", type=int, default=200)
    parser.add_argument("--algorithm", default="OpenES")
    parser.add_argument("--only", default="", help="a word of the rows to run")
    parser.add_argument("--validation", action="store_true")
    options = parser.parse_args()
    inputs, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(inputs))
    inputs = np.float32(inputs[order] / 16)
    labels = np.int32(labels[order])
    seen = inputs[:TRAINING_EXAMPLES], labels[:TRAINING_EXAMPLES]
    held_out = inputs[TRAINING_EXAMPLES:], labels[TRAINING_EXAMPLES:]

    fresh = eqx.nn.MLP(64, 10, 32, 1, key=jax.random.key(0))
    wide = jax.tree.map(lambda x: HE_SCALE * x if eqx.is_array(x) else x, fresh)
    rows = {
        "trained on 150 examples": (
            pretrained(fresh, seen[0][:150], seen[1][:150], 600),
            error_rate,
        ),
        "trained for 100 steps": (pretrained(fresh, *seen, 100), error_rate),
        "trained for 600 steps": (pretrained(fresh, *seen, 600), error_rate),
        "fresh": (fresh, default_loss),
        "fresh, He's initialisation": (wide, default_loss),
    }

    def run(problem):
        algorithm = getattr(evo, options.algorithm)()
        return evo.run(algorithm, problem, generations=options.generations, runs=options.runs).best

    if options.validation:
        errors = validation_errors
        print("| Model | Validation: start | Median | Worst | Held out: start | Median | Worst |")
    else:
        errors = calibration_errors
        print("| Model | Start | Median | Worst | Uncalibrated median | Uncalibrated worst |")
    for name, (model, loss) in rows.items():
        if options.only in name:
            figures = errors(run, model, loss, seen, held_out)
            print(f"| {name} |", " | ".join(f"{100 * x:.1f}" for x in figures), "|", flush=True)


if __name__ == "__main__":
    main()
