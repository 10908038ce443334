"""Array operations that append nodes to a region, for writing one operation in terms of others."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from evojax_core.fused.graph import BOOL, INT32, Node, Region, Shape, strides_of


@dataclasses.dataclass(eq=False)
class Builder(Region):
    """As in StableHLO, the operands of an elementwise operation have one shape, or are scalars.

    Attributes:
        parallel: Whether several threads will share the work.
    """

    parallel: bool = True

    def constant(self, value: float, dtype: np.dtype) -> Node:
        return self.add("constant", [], (), dtype, value=np.array([value], dtype))

    def iota(self, shape: Shape, axis: int, dtype: np.dtype = INT32) -> Node:
        return self.add("iota", [], shape, dtype, iota_dimension=axis)

    def apply(self, op: str, *args: Node) -> Node:
        return self.add(op, args, _common_shape(args), args[-1].dtype)

    def compare(self, direction: str, first: Node, second: Node, kind: str = "") -> Node:
        shape = _common_shape([first, second])
        attrs = {"comparison_direction": direction, "compare_type": kind}
        return self.add("compare", [first, second], shape, BOOL, **attrs)

    def convert(self, array: Node, dtype: np.dtype, op: str = "convert") -> Node:
        return array if array.dtype == dtype else self.add(op, [array], array.shape, dtype)

    def view(self, array: Node, shape: Shape, strides: Sequence[int], offset: int = 0) -> Node:
        """NumPy's `as_strided`, in elements. It stands for broadcasts, slices and transposes."""
        pairs = zip(shape, strides, strides_of(shape), strict=True)
        is_dense = all(size == 1 or given == dense for size, given, dense in pairs)
        if is_dense and offset == 0 and np.prod(shape) == array.size:
            return self.reshape(array, shape)
        return self.add("view", [array], shape, array.dtype, strides=tuple(strides), offset=offset)

    def reshape(self, array: Node, shape: Shape) -> Node:
        return array if array.shape == shape else self.add("reshape", [array], shape, array.dtype)

    def broadcast(self, array: Node, shape: Shape, axes: Sequence[int] = ()) -> Node:
        """`axes` gives the position in `shape` of each of the array's axes."""
        strides = [0] * len(shape)
        for axis, size, stride in zip(axes, array.shape, strides_of(array.shape), strict=True):
            strides[axis] = stride * (size > 1)
        return self.view(array, shape, strides)

    def slice(self, array: Node, axis: int, start: int, stop: int) -> Node:
        strides = strides_of(array.shape)
        shape = resized(array.shape, axis, stop - start)
        return self.view(array, shape, strides, start * strides[axis])

    def concatenate(self, arrays: Sequence[Node], axis: int) -> Node:
        parts = [array for array in arrays if array.shape[axis]] or arrays[:1]
        if len(parts) == 1:
            return parts[0]
        shape = resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        return self.add("concatenate", parts, shape, parts[0].dtype, dimension=axis)

    def sum(self, array: Node, axes: Sequence[int]) -> Node:
        shape = tuple(size for axis, size in enumerate(array.shape) if axis not in axes)
        args = [array, self.constant(0, array.dtype)]
        add = combiner(array.dtype, lambda inner, old, new: inner.apply("add", old, new))
        types = [(shape, array.dtype)]
        return self.add_with_regions("reduce", args, [add], types, dimensions=tuple(axes))[0]

    def take(self, array: Node, indices: Node) -> Node:
        """The elements at flat indices."""
        args = [self.reshape(array, (array.size,)), indices]
        axes = {"collapsed_slice_dims": (0,), "start_index_map": (0,)}
        rank = len(indices.shape)
        return self.add("gather", args, indices.shape, array.dtype, index_vector_dim=rank, **axes)

    def assign(self, target: Node, indices: Node, updates: Node, **dimensions: object) -> Node:
        """A scatter that overwrites, at indices that are all different."""
        return self.add_with_regions(
            "scatter",
            [target, indices, updates],
            [combiner(target.dtype, lambda inner, old, new: new)],
            [(target.shape, target.dtype)],
            unique_indices=True,
            **dimensions,
        )[0]

    def map(self, function: Region, arrays: Sequence[Node]) -> list[Node]:
        """An elementwise function of scalars, applied to arrays of one shape."""
        known = dict(zip(function.parameters, arrays, strict=True))
        for node in function.nodes:
            args = [known.get(arg, arg) for arg in node.args]
            known[node] = self.add(node.op, args, _common_shape(args), node.dtype, **node.attrs)
        return [known.get(result, result) for result in function.results]


def combiner(dtype: np.dtype, body: Callable[[Builder, Node, Node], Node]) -> Region:
    """A function of two scalars, as a reduction or a scatter takes."""
    inner = Builder([Node("parameter", (), (), dtype) for _ in range(2)])
    inner.results = [body(inner, *inner.parameters)]
    return inner


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _common_shape(arrays: Sequence[Node]) -> Shape:
    return max((array.shape for array in arrays), key=len, default=())
