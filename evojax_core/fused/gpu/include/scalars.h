// The types and scalar functions that generated kernels use, on any platform.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#ifdef __CUDA_ARCH__
#define INLINE __device__ __forceinline__
#else
#include <math.h>
#include <string.h>
#define INLINE static inline
#endif

template <class To, class From> INLINE To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Unlike fmax and fmin, these propagate NaN.
template <class T> INLINE T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T minimum(T a, T b) { return a < b || a != a ? a : b; }

template <class T> INLINE i32 clamp_index(T index, i32 high) {
  return minimum<decltype(index + high)>(maximum<T>(index, 0), high);
}

template <class Integer, class Float> INLINE Integer saturate(Float x, Integer low, Integer high) {
  return x != x ? 0 : x <= (Float)low ? low : x >= (Float)high ? high : (Integer)x;
}

// Integers that are in IEEE 754's total order of the floats.
INLINE i32 total_order(f32 x) {
  i32 bits = bit_cast<i32>(x);
  return bits ^ (i32)((u32)(bits >> 31) >> 1);
}

INLINE i64 total_order(f64 x) {
  i64 bits = bit_cast<i64>(x);
  return bits ^ (i64)((u64)(bits >> 63) >> 1);
}
