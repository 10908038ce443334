// How a generated kernel runs on a CPU, for checking: one thread does the work of a whole block.

#define KERNEL(...) static void fused(void** pointers, u64 block, char* shared)
#define POINTER(number) pointers[number]
#define BLOCK block
#define CONSTANT static const
#define BARRIER

#define SERIAL_FOR(name, count, factor) for (i32 name = 0; name < count; name++)

// Parallel loops count down, so the lane that a shuffle reads from has always had its turn.
#define PARALLEL_FOR(count, first) for (i32 i = count; i--;)
#define SHUFFLE_DOWN(T, name, value, distance) \
  static thread_local T name##_lanes[64];      \
  name##_lanes[i % 32] = value;                \
  T name = name##_lanes[i % 32 + distance];

INLINE i32 count_ones(u64 x) { return __builtin_popcountll(x); }
INLINE i32 leading_zeros(u32 x) { return x ? __builtin_clz(x) : 32; }
INLINE i32 leading_zeros(u64 x) { return x ? __builtin_clzll(x) : 64; }

template <class T> INLINE T rsqrt(T x) { return 1 / sqrt(x); }

// Winitzki's approximation, refined by Newton's method.
INLINE f64 erfinv(f64 x) {
  f64 size = fabs(x);
  if (!(size < 1)) return size == 1 ? x * INFINITY : NAN;
  f64 logarithm = log1p(-size * size);
  f64 middle = 2 / (M_PI * 0.147) + logarithm / 2;
  f64 root = sqrt(fabs(sqrt(middle * middle - logarithm / 0.147) - middle));
  for (int step = 0; step < 6; step++) {
    f64 excess = size < 0.5 ? erf(root) - size : (1 - size) - erfc(root);
    root -= excess / (M_2_SQRTPI * exp(-root * root));
  }
  return copysign(root, x);
}
