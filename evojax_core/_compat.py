"""Every use of JAX's private or changing parts."""

import collections
import contextlib
import contextvars
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar, cast

import jax
import numpy as np
from jax import lax
from jax._src import compilation_cache, config, distributed, dtypes, xla_bridge
from jax.core import ShapedArray
from jax.core import Tracer as Tracer
from jax.core import eval_jaxpr as eval_jaxpr
from jax.experimental.multihost_utils import process_allgather as process_allgather
from jax.experimental.xla_metadata import set_xla_metadata as set_xla_metadata
from jax.extend import core as core
from jax.interpreters import ad, batching, mlir

if TYPE_CHECKING:
    # jaxlib's stubs do not declare it as a class.
    PyTreeDef = Any
else:
    PyTreeDef = jax.tree_util.PyTreeDef

P = ParamSpec("P")
T = TypeVar("T")
Kernel = Callable[..., jax.Array]
# A jaxpr with or without its constants.
AnyJaxpr = core.Jaxpr | core.ClosedJaxpr
bdim_at_front = batching.bdim_at_front

# JAX's tracing caches are keyed on this context, so a new value makes them all miss.
_cache_epoch = jax.make_user_context(None)
_epochs = itertools.count()

# JAX also caches the converted copy of each NumPy array that a trace captures, keyed on the array
# object alone. It then misses both an edit in place and a switch to 64-bit mode. While we trace,
# JAX is handed a new view of each array; this holds the views, by the array's id.
_views: contextvars.ContextVar[dict[int, tuple[np.ndarray, np.ndarray]] | None]
_views = contextvars.ContextVar("views", default=None)
_convert = dtypes.canonicalize_value

_own_cache: contextvars.ContextVar[object] = contextvars.ContextVar("own_cache", default=None)
_jax_cache = compilation_cache._get_cache

_patch_lock = threading.Lock()
_patch_users: collections.Counter[str] = collections.Counter()


@contextlib.contextmanager
def _patched(module: object, name: str, original: object, replacement: object) -> Iterator[None]:
    """Replace one of JAX's functions for as long as any thread is inside this context."""
    with _patch_lock:
        _patch_users[name] += 1
        setattr(module, name, replacement)
    try:
        yield
    finally:
        with _patch_lock:
            _patch_users[name] -= 1
            if not _patch_users[name]:
                setattr(module, name, original)


def _convert_view(value: object) -> object:
    views = _views.get()
    if views is not None and type(value) is np.ndarray:
        value = views.setdefault(id(value), (value, value.view()))[1]
    return _convert(value)


@contextlib.contextmanager
def fresh_traces() -> Iterator[None]:
    """Trace code as it is now, bypassing what JAX has cached for jitted functions and loop bodies.

    Nested uses share one cache, so library functions are traced once within the outermost.
    """
    is_nested = _cache_epoch.value is not None
    token = _views.set({})
    try:
        with (
            _patched(dtypes, "canonicalize_value", _convert, _convert_view),
            _cache_epoch(_cache_epoch.value if is_nested else next(_epochs)),
        ):
            yield
    finally:
        _views.reset(token)


@contextlib.contextmanager
def persistently_cached(storage: object) -> Iterator[None]:
    """Keep what this thread compiles in JAX's persistent cache, however quickly it compiles.

    `storage` has `get` and `put`, and serves unless the user has given JAX a cache folder. JAX's
    own setting would apply to all of the user's programs, for the rest of the process.
    """
    token = _own_cache.set(storage)
    try:
        with (
            _patched(compilation_cache, "_get_cache", _jax_cache, _chosen_cache),
            config.persistent_cache_min_compile_time_secs(0.0),
        ):
            yield
    finally:
        _own_cache.reset(token)


def _chosen_cache(backend: Any) -> object:
    return _jax_cache(backend) or _own_cache.get()


def keeps_traces(function: Callable[P, T]) -> Callable[P, T]:
    """Mark code that reads nothing a user can change, which exempts it from `fresh_traces`."""

    @functools.wraps(function)
    def with_cached_traces(*args: P.args, **kwargs: P.kwargs) -> T:
        with _cache_epoch(None):
            return function(*args, **kwargs)

    return with_cached_traces


_TRACING_OPTIONS: tuple[Any, ...] = (
    jax.default_matmul_precision,
    jax.default_prng_impl,
    jax.numpy_dtype_promotion,
    jax.threefry_partitionable,
)


class TracingOptions(NamedTuple):
    """The JAX settings that change what code traces to. They are local to a thread.

    Attributes:
        x64: Whether 64-bit types are enabled.
        others: The value of each option in `_TRACING_OPTIONS`.
    """

    x64: bool
    others: tuple[object, ...]

    @staticmethod
    def current() -> "TracingOptions":
        return TracingOptions(jax.enable_x64.value, tuple(o.value for o in _TRACING_OPTIONS))

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(jax.enable_x64(self.x64))
            stack.enter_context(broadcasting())
            for option, value in zip(_TRACING_OPTIONS, self.others, strict=True):
                stack.enter_context(option(value))
            yield


@contextlib.contextmanager
def broadcasting() -> Iterator[None]:
    """Allow NumPy's broadcasting, which this package relies on, whatever the user has set."""
    with jax.numpy_rank_promotion("allow"):
        yield


@contextlib.contextmanager
def without_mesh() -> Iterator[None]:
    """Clear any mesh of `jax.set_mesh`, for calls that place their work on devices themselves."""
    with broadcasting(), jax.set_mesh(None):
        yield


def compiler_options(platform: str, *, threads: bool, autotune: bool) -> dict[str, Any]:
    """XLA's options for a loop over generations.

    Args:
        threads: Whether a CPU kernel may be split among threads.
        autotune: Whether GPU kernels may be chosen by timing them. Two processes can then choose
            kernels that round differently.
    """
    if platform == "cpu":
        serial = {
            "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
            # By default YNNPACK also takes over sums. It is slow on short rows, and stops fusion.
            "xla_cpu_experimental_ynn_fusion_type": (
                "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
            ),
        }
        return {"xla_cpu_prefer_vector_width": 512, **({} if threads else serial)}
    if platform != "gpu":
        return {}
    # Sharded autotuning would hang when only some processes have a cached executable.
    untuned = {} if autotune else {"xla_gpu_autotune_level": 0, "xla_gpu_shard_autotuning": False}
    return {
        # A loop inside a command buffer does not wait for the host at each iteration.
        "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,CONDITIONAL,WHILE",
        # This pass moves arithmetic to the shape of a gather, where it no longer fuses.
        "xla_disable_hlo_passes": "reshape-mover",
        **untuned,
    }


@functools.cache
def synchronous_cpu() -> jax.Device:
    """A CPU device that runs executables in the calling thread.

    JAX's own hands all but the smallest to another thread, which costs some 60 µs a call.
    """
    from jaxlib import xla_client

    client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
    return client.local_devices()[0]


def lower_with_constants(traced: jax.stages.Traced, platform: str) -> Any:
    """The StableHLO module, with its constants inside it. JAX 0.12 would make them arguments."""
    parameters = mlir.LoweringParameters(hoist_constants_as_args=False)
    lowered = traced.lower(lowering_platforms=(platform,), _private_parameters=parameters)
    return lowered.compiler_ir()


def launch_ptx(
    ptx: str,
    name: str,
    operands: Sequence[jax.Array],
    results: Sequence[jax.ShapeDtypeStruct],
    blocks: int,
    threads: int,
    shared_bytes: int,
) -> Sequence[jax.Array]:
    """Have XLA launch a CUDA kernel, which takes pointers to the operands and then the results."""
    grid = {"grid_x": blocks, "grid_y": 1, "grid_z": 1}
    block = {"block_x": threads, "block_y": 1, "block_z": 1, "shared_mem_bytes": shared_bytes}
    sizes: dict[str, Any] = {key: np.int32(size) for key, size in (grid | block).items()}
    call = jax.ffi.ffi_call("__gpu$xla.gpu.ptx", results)
    return call(*operands, name=name, kernel_type="ptx", kernel_data=ptx, **sizes)


def distributed_state() -> Any:
    """The state of `jax.distributed`, whose `client` reaches the coordinator's key-value store."""
    return distributed.global_state


def has_started_backend() -> bool:
    """Whether JAX has started its threads in this process, so that a fork could deadlock."""
    return xla_bridge.backends_are_initialized()


def is_partitionable(equation: core.JaxprEqn) -> bool:
    """The value of `jax.threefry_partitionable` under which an equation was traced."""
    with equation_context(equation):
        return jax.threefry_partitionable.value


def aval_of(atom: core.Var | core.Literal) -> ShapedArray:
    """The abstract value (shape and dtype) of an equation's input or output."""
    return cast(ShapedArray, atom.aval)


def open_jaxpr(jaxpr: AnyJaxpr) -> tuple[core.Jaxpr, Sequence[object]]:
    """A jaxpr and its constants. JAX 0.10 has two jaxpr classes, which later versions merge."""
    return cast(core.Jaxpr, getattr(jaxpr, "jaxpr", jaxpr)), getattr(jaxpr, "consts", ())


def called_jaxpr(equation: core.JaxprEqn) -> core.Jaxpr | None:
    """The body of a call such as `jit` or `custom_jvp_call`, or of a `scan`."""
    return equation.params.get("jaxpr") or equation.params.get("call_jaxpr")


def host_callback(param: object) -> Callable[..., object] | None:
    """The Python function in an equation's parameter, if it is that of a host callback."""
    return getattr(param, "callback_func", None)


def equation_context(equation: core.JaxprEqn) -> contextlib.AbstractContextManager[object]:
    """Restores the JAX settings under which an equation was traced."""
    return equation.ctx.manager


def bind(equation: core.JaxprEqn, inputs: Sequence[object]) -> list[jax.Array]:
    """The outputs of an equation's primitive on new inputs."""
    primitive = equation.primitive
    outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return outputs if primitive.multiple_results else [outputs]


def define_primitive(
    name: str, prototype: Kernel, batch: Callable[..., object], default: Kernel, cpu: Kernel | None
) -> Kernel:
    """Register a primitive with one output, and return the function that binds it.

    Args:
        name: How it prints in a jaxpr.
        prototype: A function with the same output type, which is traced for abstract evaluation.
        batch: The `vmap` rule: `batch(inputs, axes)` returns the output and its batch axis.
        default: The implementation, which is also what is differentiated.
        cpu: The implementation to use on CPU instead, if any.
    """
    primitive = core.Primitive(name)
    primitive.def_impl(jax.jit(primitive.bind))
    primitive.def_abstract_eval(lambda *avals: jax.make_jaxpr(prototype)(*avals).out_avals[0])
    batching.primitive_batchers[primitive] = batch
    ad.primitive_jvps[primitive] = lambda primals, tangents: jax.jvp(
        default, list(primals), list(map(ad.instantiate_zeros, tangents))
    )
    mlir.register_lowering(primitive, mlir.lower_fun(default, multiple_results=False))
    if cpu is not None:
        mlir.register_lowering(primitive, mlir.lower_fun(cpu, multiple_results=False), "cpu")
    return primitive.bind


def scan_operand_counts(params: dict[str, Any]) -> tuple[int, int]:
    """How many operands of a `scan` equation are constants, and how many are carried."""
    if "ft_in" in params:
        constants, carried, _ = map(len, params["ft_in"].unpack())
        return constants, carried
    # JAX 0.10.
    return params["num_consts"], params["num_carry"]


def varying_axes(tree: object) -> tuple[str, ...]:
    """The axes of an enclosing `shard_map` along which any leaf differs from device to device."""
    tracers = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, Tracer)]
    axes = (jax.typeof(leaf).manual_axis_type.varying for leaf in tracers)
    return tuple(sorted(frozenset().union(*axes)))


def retyped(tree: T, axes: tuple[str, ...]) -> T:
    """The same values, typed as varying along exactly `axes`. Nothing is communicated."""
    return jax.tree.map(lambda leaf: _retype.bind(leaf, axes=axes), tree)


def without_varying_types(function: Callable[[Any], T], argument: object) -> T:
    """`function(argument)`, where the function need not know that it is inside a `shard_map`.

    `shard_map` tracks which values vary by device, and rejects a loop whose carry starts constant
    and becomes varying. So all inputs are typed as constant, and all outputs as varying again.
    """
    axes = varying_axes(argument)
    if not axes:
        return function(argument)

    def cast_to_varying(leaf: jax.Array) -> jax.Array:
        # A real cast, whose transpose sums the gradient of a shared input over the devices.
        missing = tuple(set(axes) - set(varying_axes(leaf)))
        return lax.pcast(leaf, missing, to="varying") if missing else leaf

    return retyped(function(retyped(jax.tree.map(cast_to_varying, argument), ())), axes)


def without_varying_casts(value: Any) -> Any:
    """A jaxpr, or an equation's parameter, with each cast to varying made a plain `retyped`.

    A cast's transpose sums over the devices, which `without_varying_types` has already done.
    """
    if type(value) is tuple:
        return tuple(map(without_varying_casts, value))
    if not isinstance(value, core.Jaxpr):
        is_closed = isinstance(value, core.ClosedJaxpr)
        return value.replace(jaxpr=without_varying_casts(value.jaxpr)) if is_closed else value

    def rewrite(equation: core.JaxprEqn) -> core.JaxprEqn:
        if equation.primitive.name == "pvary":
            axes = tuple(sorted(aval_of(equation.outvars[0]).manual_axis_type.varying))
            return equation.replace(primitive=_retype, params={"axes": axes})
        params = {name: without_varying_casts(item) for name, item in equation.params.items()}
        return equation.replace(params=params)

    return value.replace(eqns=list(map(rewrite, value.eqns)))


def _retyped_aval(aval: ShapedArray, *, axes: tuple[str, ...]) -> ShapedArray:
    return aval.update(
        sharding=aval.sharding.update(mesh=jax.sharding.get_abstract_mesh()),
        manual_axis_type=aval.manual_axis_type.update(varying=frozenset(axes)),
    )


# The identity, which changes only the mesh axes along which its output is typed as varying.
_retype = core.Primitive("retype")
_retype.def_abstract_eval(_retyped_aval)
_retype.def_impl(lambda value, axes: value)
mlir.register_lowering(_retype, lambda context, value, axes: [value])
batching.defvectorized(_retype)
ad.deflinear2(_retype, lambda ct, x, axes: [retyped(ct, tuple(x.aval.manual_axis_type.varying))])
