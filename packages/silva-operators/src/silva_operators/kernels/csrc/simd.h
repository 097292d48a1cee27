// Vectors as wide as the instruction set that this copy of the library is compiled for.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <vector>
#ifdef __AVX2__
#include <immintrin.h>
#endif
#ifdef _OPENMP
#include <omp.h>
#endif

#define INLINED __attribute__((always_inline))
#define INLINE inline INLINED
#define UNROLL _Pragma("GCC unroll 16")

using Index = int64_t;
using Id = int32_t;

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int lanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(lanes * sizeof(T))));
  typedef T unaligned __attribute__((vector_size(lanes * sizeof(T)), aligned(sizeof(T))));
};

// At least four lanes, so that a vector always holds whole quads.
template <class T>
constexpr int kLanes = std::max<int>(kVectorBytes / sizeof(T), 4);
template <class T>
using Vec = typename VectorOf<T, kLanes<T>>::type;
template <class T>
using Quad = typename VectorOf<T, 4>::type;
template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

template <class V, class T>
INLINE V load_as(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T, sizeof(V) / sizeof(T)>::unaligned*>(from);
}

template <class T>
INLINE Vec<T> load(const T* from) {
  return load_as<Vec<T>>(from);
}

template <class T, class V>
INLINE void store(T* to, V value) {
  // Unlike a memcpy, this cannot alias the sizes and pointers, which so stay in registers.
  *reinterpret_cast<typename VectorOf<T, sizeof(V) / sizeof(T)>::unaligned*>(to) = value;
}

// The first `count` lanes; the others read as zero and their memory is not touched.
template <class T>
INLINE Vec<T> load(const T* from, int count) {
  if (__builtin_constant_p(count) && count == kLanes<T>) return load(from);
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) return _mm512_maskz_loadu_ps((1u << count) - 1, from);
  else return _mm512_maskz_loadu_pd((1u << count) - 1, from);
#else
  if (count == kLanes<T>) return load(from);
  Vec<T> value = {};
  for (int lane = 0; lane < count; ++lane) value[lane] = from[lane];
  return value;
#endif
}

template <class T>
INLINE void store(T* to, Vec<T> value, int count) {
  if (count == kLanes<T>) return store(to, value);
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) _mm512_mask_storeu_ps(to, (1u << count) - 1, value);
  else _mm512_mask_storeu_pd(to, (1u << count) - 1, value);
#else
  for (int lane = 0; lane < count; ++lane) to[lane] = value[lane];
#endif
}

template <class T>
INLINE void add(T* to, Vec<T> value, int count) {
  store(to, load(to, count) + value, count);
}

template <class T>
INLINE void add_quad(T* to, const T* from) {
  store(to, load_as<Quad<T>>(to) + load_as<Quad<T>>(from));
}

template <class T>
INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

template <class T>
INLINE Vec<T> lane_numbers() {
  Vec<T> numbers;
  UNROLL for (int lane = 0; lane < kLanes<T>; ++lane) numbers[lane] = lane;
  return numbers;
}

template <class T>
INLINE Vec<T> first_lanes(Vec<T> value, int count) {
  return count == kLanes<T> ? value : lane_numbers<T>() < T(count) ? value : Vec<T>{};
}

// One bit for each lane that is not at most the bound, which includes NaN.
template <class T>
INLINE uint64_t lanes_above(Vec<T> value, T bound) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) return _mm512_cmp_ps_mask(value, splat(bound), _CMP_NLE_UQ);
#elif defined(__AVX2__)
  if constexpr (sizeof(T) == 4)
    return _mm256_movemask_ps(_mm256_cmp_ps(value, splat(bound), _CMP_NLE_UQ));
#endif
  uint64_t found = 0;
  UNROLL for (int lane = 0; lane < kLanes<T>; ++lane)
    found |= uint64_t(!(value[lane] <= bound)) << lane;
  return found;
}

// Calls body(offset, count) for each vector's worth of `length` items.
template <class T, class Body>
INLINE void for_vectors(Index length, Body body) {
  Index at = 0;
  for (; at + kLanes<T> <= length; at += kLanes<T>) body(at, kLanes<T>);
  if (at < length) body(at, int(length - at));
}

template <class T>
INLINE Quad<T> sum_quads(Vec<T> v) {
  if constexpr (kLanes<T> == 4) {
    return v;
  } else if constexpr (kLanes<T> == 8) {
    return __builtin_shufflevector(v, v, 0, 1, 2, 3) + __builtin_shufflevector(v, v, 4, 5, 6, 7);
  } else {
    auto h = __builtin_shufflevector(v, v, 0, 1, 2, 3, 4, 5, 6, 7) +
             __builtin_shufflevector(v, v, 8, 9, 10, 11, 12, 13, 14, 15);
    return __builtin_shufflevector(h, h, 0, 1, 2, 3) + __builtin_shufflevector(h, h, 4, 5, 6, 7);
  }
}

template <class T>
INLINE T sum_lanes(Vec<T> value) {
  Quad<T> quad = sum_quads<T>(value);
  return (quad[0] + quad[2]) + (quad[1] + quad[3]);
}

// Applies the shuffle (i, j, k, l) of two quads to every quad of a and b.
template <class T, int i, int j, int k, int l>
INLINE Vec<T> shuffle_quads(Vec<T> a, Vec<T> b) {
#define LANE(n, quad) (n % 4 + 4 * quad + (n / 4) * kLanes<T>)
#define QUAD(quad) LANE(i, quad), LANE(j, quad), LANE(k, quad), LANE(l, quad)
  if constexpr (kLanes<T> == 4) return __builtin_shufflevector(a, b, QUAD(0));
  else if constexpr (kLanes<T> == 8) return __builtin_shufflevector(a, b, QUAD(0), QUAD(1));
  else return __builtin_shufflevector(a, b, QUAD(0), QUAD(1), QUAD(2), QUAD(3));
#undef QUAD
#undef LANE
}

// The lane sums of four vectors, for about the price of one.
template <class T>
INLINE Quad<T> sum_lanes_of_four(const Vec<T> (&v)[4]) {
  Vec<T> ab = shuffle_quads<T, 0, 4, 1, 5>(v[0], v[1]) + shuffle_quads<T, 2, 6, 3, 7>(v[0], v[1]);
  Vec<T> cd = shuffle_quads<T, 0, 4, 1, 5>(v[2], v[3]) + shuffle_quads<T, 2, 6, 3, 7>(v[2], v[3]);
  return sum_quads<T>(shuffle_quads<T, 0, 1, 4, 5>(ab, cd) + shuffle_quads<T, 2, 3, 6, 7>(ab, cd));
}

template <class T>
INLINE Vec<T> repeat_quad(Quad<T> q) {
  if constexpr (kLanes<T> == 4) return q;
  else if constexpr (kLanes<T> == 8) return __builtin_shufflevector(q, q, 0, 1, 2, 3, 0, 1, 2, 3);
  else return __builtin_shufflevector(q, q, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3);
}

// e^x = power * (1 + excess), with power a power of two, for float32 x in [-60, 60].
template <class V>
struct Exponential {
  V power, excess;

  INLINE explicit Exponential(V x) {
    using Bits = typename VectorOf<uint32_t, sizeof(V) / sizeof(float)>::type;
    // 1.5 * 2^23: adding it leaves an integer in the low bits.
    constexpr float rounder = 12582912.f;
    V shifted = x * 1.44269504f + rounder, n = shifted - rounder;
    V r = x - n * 0.693359375f + n * 2.12194440e-4f, series = splat(1.f / 5040);
    UNROLL for (float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f})
      series = series * r + term;
    power = (V)(((Bits)shifted + 127u) << 23);
    excess = series * r;
  }
};

// e^x for x <= 60; NaN stays NaN. In float32, results under e^-60 are zero: they cannot change a
// softmax, and products with them would be slow subnormals.
template <class T>
INLINE Vec<T> exp_lanes(Vec<T> x) {
  if constexpr (sizeof(T) == 8) {
    for (int lane = 0; lane < kLanes<T>; ++lane) x[lane] = std::exp(x[lane]);
    return x;
  } else {
    Exponential<Vec<T>> e(x);
    return x < -60.f ? Vec<T>{} : e.power * e.excess + e.power;
  }
}

template <class T>
INLINE Vec<T> tanh_lanes(Vec<T> x) {
  if constexpr (sizeof(T) == 8) {
    for (int lane = 0; lane < kLanes<T>; ++lane) x[lane] = std::tanh(x[lane]);
    return x;
  } else {
    using Bits = typename VectorOf<uint32_t, kLanes<T>>::type;
    Bits sign = (Bits)x & 0x80000000u;
    Vec<T> exponent = -2 * (Vec<T>)((Bits)x ^ sign);
    Exponential<Vec<T>> e(exponent < -60.f ? splat(-60.f) : exponent);
    // This is 1 - e^(-2|x|), in an order that does not cancel near zero.
    Vec<T> gap = (1 - e.power) - e.power * e.excess;
    return (Vec<T>)((Bits)(gap / (2 - gap)) | sign);
  }
}

// Rows read in random order from a table this large are asked for this many edges early.
template <class T>
INLINE bool outgrows_cache(Index items) {
  return items * sizeof(T) > (4 << 20);
}
constexpr Index kFetchAhead = 96;

// A closeness of 3 asks for the fastest cache, and 2 for the next.
template <int closeness = 2, class T>
INLINE void prefetch(const T* from, Index count) {
  for (Index at = 0; at < count; at += 64 / sizeof(T)) __builtin_prefetch(from + at, 0, closeness);
}

// Calls body(part, parts) once on each thread. Small jobs stay on the calling thread.
template <class Body>
void in_parallel(Index threads, Index work, Body body) {
#ifdef _OPENMP
  if (threads > 1 && work > 16384) {
#pragma omp parallel num_threads(int(threads))
    body(Index(omp_get_thread_num()), Index(omp_get_num_threads()));
    return;
  }
#endif
  body(Index(0), Index(1));
}

INLINE void wait_for_all_threads() {
#ifdef _OPENMP
#pragma omp barrier
#endif
}

// Calls body(begin, end, part) on an even share of `rows` per thread.
template <class Body>
void for_row_ranges(Index threads, Index rows, Index work_per_row, Body body) {
  in_parallel(threads, rows * work_per_row, [&](Index part, Index parts) {
    body(rows * part / parts, rows * (part + 1) / parts, part);
  });
}
