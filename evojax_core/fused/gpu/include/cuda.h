// How a generated kernel runs on an NVIDIA GPU. THREADS and MIN_BLOCKS are defined before this.

extern __shared__ __align__(16) char shared[];

#define KERNEL(...) \
  extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS) fused(__VA_ARGS__)
#define POINTER(number) __builtin_assume_aligned(p##number, 16)
#define BLOCK ((u64)blockIdx.x)
#define CONSTANT __device__ __align__(16) const
#define BARRIER THREADS == 32 ? __syncwarp() : __syncthreads();

// The second condition tells the compiler that a short loop runs at most once.
#define PARALLEL_FOR(count, first)                                    \
  _Pragma("unroll 1")                                                 \
  for (i32 i = (threadIdx.x + THREADS - first) % THREADS, again = 1;  \
       i < count && again; i += THREADS, again = count > THREADS)

#define PRAGMA(text) _Pragma(#text)
#define SERIAL_FOR(name, count, factor) PRAGMA(unroll factor) for (i32 name = 0; name < count; name++)

#define SHUFFLE_DOWN(T, name, value, distance) T name = __shfl_down_sync(~0u, value, distance);

INLINE i32 count_ones(u32 x) { return __popc(x); }
INLINE i32 count_ones(u64 x) { return __popcll(x); }
INLINE i32 leading_zeros(u32 x) { return __clz(x); }
INLINE i32 leading_zeros(u64 x) { return __clzll(x); }

#if __CUDA_ARCH__ >= 800
INLINE f32 maximum(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

INLINE f32 minimum(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif
