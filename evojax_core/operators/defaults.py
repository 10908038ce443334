"""Default operators for each space, and resolving a user's choice of operator."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from evojax_core import spaces
from evojax_core.operators import crossover as crossovers
from evojax_core.operators import mutation as mutations
from evojax_core.operators.base import Variation
from evojax_core.operators.crossover import Crossover
from evojax_core.operators.mutation import Mutation
from evojax_core.settings import Part, checked_field, count
from evojax_core.spaces import Mixed, Space

# An operator, a plain function, a dict of them for a Mixed space, None for none, or AUTO.
Choice: TypeAlias = Any
Default: TypeAlias = Callable[[Space], Variation | None]


class Auto(Part):
    """The default of an operator setting: use the operator that suits the space.

    Args:
        genes: On a `Mixed` space, about how many numbers a mutation changes in each child.
    """

    genes: int = count(1)


AUTO = Auto()


def _has_many_weights(space: Space) -> bool:
    """Whether there are too many weights to mutate one at a time."""
    return isinstance(space, spaces.Weights) and space.size > 100


def default_crossover(space: Space) -> Crossover | None:
    if isinstance(space, spaces.Numeric) and not _has_many_weights(space):
        return crossovers.Blend(alpha=0.75, gene_rate=0.2)
    if isinstance(space, spaces.Sequence):
        return crossovers.Uniform()
    if isinstance(space, spaces.Program):
        return crossovers.Subtree(rate=0.9)
    if isinstance(space, spaces.Network):
        return crossovers.MatchingGenes(0.75)
    return crossovers.Order(rate=0.3) if isinstance(space, spaces.Permutation) else None


def default_mutation(space: Space) -> Mutation:
    if _has_many_weights(space):
        return mutations.Gaussian(rate=0.5)
    if isinstance(space, spaces.Numeric):
        return mutations.Multiscale()
    if isinstance(space, spaces.BitString):
        return mutations.FewBits()
    if isinstance(space, spaces.Sequence):
        return mutations.Resample()
    if isinstance(space, spaces.Permutation):
        return mutations.Invert()
    if isinstance(space, spaces.Program):
        rates = {mutations.Subtree: 0.1, mutations.Node: 0.1, mutations.Hoist: 0.03}
        rates |= {} if space.constants is None else {mutations.Constants: 0.3}
        return mutations.Chain(mutations=tuple(cls(child_rate=r) for cls, r in rates.items()))
    if isinstance(space, spaces.Network):
        weights = mutations.ConnectionWeights(child_rate=0.8)
        structure = mutations.AddConnection(child_rate=0.05), mutations.AddNode(child_rate=0.03)
        return mutations.Chain(mutations=(weights, *structure))
    raise TypeError(f"There is no default mutation for {space}. Pass one as `mutation=`.")


def operator_field(family: type[Variation], **options: Any) -> Any:
    """A field of an algorithm that holds a `Choice`."""

    return checked_field(AUTO, lambda choice, name: _validate(choice, family, name), **options)


def _validate(choice: Choice, family: type[Variation], name: str) -> Choice:
    """`choice` with plain functions wrapped as operators, or an error if it is not usable."""
    if choice is None or isinstance(choice, Auto | family):
        return choice
    if isinstance(choice, Mapping):
        return {key: _validate(x, family, f"{name} for {key!r}") for key, x in choice.items()}
    if callable(choice) and not isinstance(choice, type | Part):
        custom = crossovers.Custom if family is Crossover else mutations.Custom
        return custom(function=choice)
    module = family.__name__.lower()
    hint = f" Call it: {choice.__name__}()." if isinstance(choice, type) else ""
    raise TypeError(f"{name} must be an operator from evo.{module}, or None, not {choice!r}.{hint}")


def resolve(choice: Choice, space: Space, family: type[Variation], default: Default) -> Any:
    """The operator that `choice` means on `space`, or None."""
    if choice is None:
        return None
    if isinstance(space, Mixed) and (isinstance(choice, Auto | dict) or choice.fits != (Space,)):
        return _per_part(choice, space, family, default)
    if isinstance(choice, dict):
        raise TypeError(f"A dict of operators needs a Mixed space, not {space}.")
    operator = default(space) if isinstance(choice, Auto) else choice
    return None if operator is None else operator.fitted(space)


def _per_part(choice: Choice, space: Mixed, family: type[Variation], default: Default) -> Variation:
    choices = choice if isinstance(choice, dict) else dict.fromkeys(space.parts, choice)
    if unknown := set(choices) - set(space.parts):
        raise ValueError(f"{sorted(unknown)} are not among the space's parts, {list(space.parts)}.")
    parts = {}
    for name, part in space.parts.items():
        part_choice = choices.get(name, AUTO)
        try:
            operator = resolve(part_choice, part, family, default)
        except TypeError as error:
            example = f"{{{name!r}: ...}}"
            raise TypeError(f"{error} A dict such as {example} sets one part at a time.") from None
        is_fixed_mutation = (
            isinstance(operator, Mutation) and operator.initial_steps(part, 1) is None
        )
        if isinstance(part_choice, Auto) and is_fixed_mutation:
            # A default mutation changes about one gene of its part. Scale its rate so that all
            # parts together change about `genes`.
            genes = part_choice.genes if isinstance(part, spaces.Numeric) else 1
            operator = operator.replace(child_rate=min(genes * part.size / space.size, 1))
        parts[name] = operator
    return (crossovers.PerPart if family is Crossover else mutations.PerPart)(parts=parts)
