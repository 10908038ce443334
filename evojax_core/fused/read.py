"""The first pass: from a StableHLO module to a graph, with all calls inlined."""

import contextlib
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects.stablehlo import register_stablehlo_passes

from evojax_core._compat import lower_with_constants
from evojax_core.fused.graph import BOOL, Node, Region, Shape, UnsupportedError

_DTYPES = {
    "i1": BOOL,
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (32, 64)},
}
# These only guide XLA's own optimiser.
_HINTS = {"optimization_barrier", "sharding_constraint", "Sharding"}
# With its CUDA plugin, JAX 0.12 lowers these operations to library calls.
_ELEMENTWISE_CALLS = {"cu_lgamma_ffi": "lgamma"}


def stablehlo(function: Callable[..., object], *arguments: object) -> ir.Module:
    """The function as JAX lowers it for a GPU, which need not be present.

    That form serves a CPU too, since it has none of the workarounds for XLA there.
    """
    traced = jax.jit(function, keep_unused=True).trace(*arguments)
    try:
        return lower_with_constants(traced, "cuda")
    except (ValueError, NotImplementedError) as error:
        # That is so for a host callback, and for a primitive that only has a CPU implementation.
        raise UnsupportedError(f"what JAX does not lower for it ({error})") from error


def read(module: ir.Module) -> Region:
    """The module's `main` function."""
    with module.context:
        reader = _Reader(module)
        return reader.region(reader.functions["main"], {})


def without_erf_inv(module: ir.Module) -> ir.Module:
    """The C library has no such function. JAX 0.10 leaves it to XLA, whose pass this runs."""
    if "chlo.erf_inv" in str(module.operation.get_asm(large_elements_limit=0)):
        register_stablehlo_passes()
        with module.context:
            pipeline = "builtin.module(func.func(chlo-legalize-to-stablehlo))"
            passmanager.PassManager.parse(pipeline).run(module.operation)
    return module


class _Reader:
    def __init__(self, module: ir.Module) -> None:
        self.functions = {
            ir.StringAttr(function.attributes["sym_name"]).value: function.regions[0].blocks[0]
            for function in module.body.operations
            if function.operation.name == "func.func"
        }

    def region(self, block: ir.Block, known: dict[ir.Value, Node]) -> Region:
        region = Region([Node("parameter", (), *_type_of(value)) for value in block.arguments])
        known.update(zip(block.arguments, region.parameters, strict=True))
        region.results = self._inline(block, known, region)
        return region

    def _inline(self, block: ir.Block, known: dict[ir.Value, Node], into: Region) -> list[Node]:
        *operations, terminator = (view.operation for view in block.operations)
        for operation in operations:
            results = self._operation(operation, known, into)
            known.update(zip(operation.results, results, strict=True))
        return [known[value] for value in terminator.operands]

    def _operation(self, operation: Any, known: dict[ir.Value, Node], into: Region) -> list[Node]:
        op = operation.name.partition(".")[2]
        args = [known[value] for value in operation.operands]
        attributes = operation.attributes
        if op in ("call", "composite"):
            callee = attributes["callee" if op == "call" else "decomposition"]
            body = self.functions[ir.FlatSymbolRefAttr(callee).value]
            return self._inline(body, dict(zip(body.arguments, args, strict=True)), into)
        if op == "custom_call":
            op = ir.StringAttr(attributes["call_target_name"]).value
            if op in _ELEMENTWISE_CALLS:
                return [into.add(_ELEMENTWISE_CALLS[op], args, *_type_of(operation.result))]
            if op not in _HINTS:
                raise UnsupportedError(f"the call of the library or host function {op!r}")
        if op in _HINTS:
            return args
        types = [_type_of(value) for value in operation.results]
        if op == "constant":
            return [into.add(op, [], *types[0], value=_array(attributes["value"], types[0][1]))]
        attrs: dict[str, Any] = {}
        for name in attributes:
            if "." not in name:
                attrs |= _parsed(name, attributes[name])
        if len(operation.regions) or len(types) != 1:
            regions = [self.region(region.blocks[0], known) for region in operation.regions]
            return into.add_with_regions(op, args, regions, types, **attrs)
        return [into.add(op, args, *types[0], **attrs)]


def _type_of(value: ir.Value) -> tuple[Shape, np.dtype]:
    with contextlib.suppress(ValueError, KeyError):
        tensor = ir.RankedTensorType(value.type)
        return tuple(tensor.shape), _DTYPES[str(tensor.element_type)]
    raise UnsupportedError(f"the type {value.type}")


def _array(attribute: ir.Attribute, dtype: np.dtype) -> np.ndarray:
    """A constant's elements as a flat array, with only one if all are equal."""
    dense: Any = ir.DenseElementsAttr(attribute)
    if dtype == BOOL:
        elements = ir.DenseIntElementsAttr(dense)
        return np.array([elements[k] for k in range(1 if dense.is_splat else len(dense))], bool)
    array = np.asarray(dense)
    return np.array(array.flat[: 1 if dense.is_splat else None]).view(dtype)


def _parsed(name: str, attribute: ir.Attribute) -> dict[str, Any]:
    """An attribute as plain values. One of dimension numbers gives each of its fields."""
    text = str(attribute)
    if text.startswith("dense<"):
        pairs = np.asarray(ir.DenseElementsAttr(attribute))
        return {name: tuple(pairs.ravel().tolist())}
    if text.startswith("array<"):
        return {name: _integers(text.partition(":")[2])}
    if name.endswith("dimension_numbers"):
        fields = re.findall(r"(\w+) = (\[.*?\]|\d+)", text)
        return {key: _integers(value) if "[" in value else int(value) for key, value in fields}
    if text in ("true", "false"):
        return {name: text == "true"}
    if number := re.match(r"(-?\d+) :", text):
        return {name: int(number[1])}
    enumerator = re.search(r"([A-Z_]+)>$", text)
    return {name: enumerator[1] if enumerator else text}


def _integers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"-?\d+", text)))
