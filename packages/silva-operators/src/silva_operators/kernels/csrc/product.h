// Products of a tall matrix and a small one, whose operands fit in cache as they are. A general
// BLAS repacks them on every call, and may leave AVX-512 unused.
#pragma once
#include "simd.h"

// out (height x vectors) = or += left right + bias, with the sums held in registers. Entry (i, k)
// of `left` is at i * row_step + k * depth_step; `right` and `out` have rows of length `stride`.
template <int height, int vectors, bool accumulate, class T>
INLINE void multiply_tile(const T* left, Index row_step, Index depth_step, Index rows,
                          const T* right, Index stride, Index depth, int last_lanes, const T* bias,
                          T* out) {
  auto lanes = [=](int v) { return v + 1 < vectors ? kLanes<T> : last_lanes; };
  Vec<T> sums[height][vectors] = {};
  if (bias)
    UNROLL for (int i = 0; i < height; ++i)
      UNROLL for (int v = 0; v < vectors; ++v) sums[i][v] = load(bias + v * kLanes<T>, lanes(v));
  Index starts[height];
  UNROLL for (int i = 0; i < height; ++i) starts[i] = std::min<Index>(i, rows - 1) * row_step;
  for (Index k = 0; k < depth; ++k, left += depth_step, right += stride) {
    Vec<T> line[vectors];
    UNROLL for (int v = 0; v < vectors; ++v) line[v] = load(right + v * kLanes<T>, lanes(v));
    UNROLL for (int i = 0; i < height; ++i)
      UNROLL for (int v = 0; v < vectors; ++v) sums[i][v] += left[starts[i]] * line[v];
  }
  UNROLL for (int i = 0; i < height; ++i)
    if (i < rows)
      UNROLL for (int v = 0; v < vectors; ++v) {
        T* to = out + i * stride + v * kLanes<T>;
        store(to, accumulate ? sums[i][v] + load(to, lanes(v)) : sums[i][v], lanes(v));
      }
}

constexpr bool kHas32Registers = kVectorBytes == 64;

template <bool accumulate, class T>
void multiply_block(const T* left, Index row_step, Index depth_step, Index rows, const T* right,
                    Index columns, Index depth, const T* bias, T* out) {
  for (Index at = 0; at < columns;) {
    auto panel = [&](auto shape) INLINED {
      constexpr int vectors = shape(), height = vectors == 5 ? 5 : vectors == 3 ? 4 : 6;
      int lanes = int(std::min<Index>(kLanes<T>, columns - at - (vectors - 1) * kLanes<T>));
      for (Index row = 0; row < rows; row += height) {
        // A tile reads several rows in turn, which the processor does not foresee.
        if (depth_step == 1 && at == 0)
          prefetch<3>(left + (row + height) * row_step, height * depth);
        multiply_tile<height, vectors, accumulate>(
            left + row * row_step, row_step, depth_step, rows - row, right + at, columns, depth,
            lanes, bias ? bias + at : nullptr, out + row * columns + at);
      }
      at += vectors * kLanes<T>;
    };
    Index remaining = (columns - at + kLanes<T> - 1) / kLanes<T>;
    if (kHas32Registers && remaining == 5) panel(std::integral_constant<int, 5>());
    else if (kHas32Registers && remaining >= 4) panel(std::integral_constant<int, 4>());
    else if (!kHas32Registers && remaining == 3) panel(std::integral_constant<int, 3>());
    else if (remaining >= 2) panel(std::integral_constant<int, 2>());
    else panel(std::integral_constant<int, 1>());
  }
}

constexpr Index kBlockRows = 60;

// Calls body(position) for each entry that is not zero.
template <class T, class Body>
INLINE void for_non_zeros(const T* row, Index length, Body body) {
  for (Index start = 0; start < length; start += 64) {
    uint64_t found = 0;
    prefetch(row + start + 1024, 64);  // the scan crosses a page sooner than memory answers
    for_vectors<T>(std::min<Index>(64, length - start), [&](Index at, int lanes) INLINED {
      Vec<T> x = load(row + start + at, lanes);
      found |= lanes_above<T>(x < 0 ? -x : x, 0) << at;
    });
    for (; found; found &= found - 1) body(start + __builtin_ctzll(found));
  }
}

// Bags of words come as dense matrices that are nearly all zeros. Skipping those changes no finite
// sum, so a block's first row may decide for it.
template <class T>
bool is_mostly_zeros(const T* row, Index length) {
  if (length < 256) return false;
  Index count = 0;
  for_non_zeros(row, length, [&](Index) { ++count; });
  return 16 * count < length;
}

template <class T>
INLINE void add_scaled(T* to, T factor, const T* from, Index length) {
  for_vectors<T>(length, [=](Index c, int lanes) INLINED {
    add(to + c, factor * load(from + c, lanes), lanes);
  });
}

// out = or += left right + bias, for left (rows x depth) and right (depth x columns).
template <class T>
void product(Index threads, const T* left, const T* right, const T* bias, Index rows, Index depth,
             Index columns, Index accumulate, T* out) {
  auto multiply = accumulate ? multiply_block<true, T> : multiply_block<false, T>;
  for_row_ranges(threads, rows, depth * columns / 16, [=](Index begin, Index end, Index) {
    for (Index first = begin; first < end; first += kBlockRows) {
      Index count = std::min(kBlockRows, end - first);
      const T* from = left + first * depth;
      T* to = out + first * columns;
      bool skips = is_mostly_zeros(from, depth);
      multiply(from, depth, 1, count, right, columns, skips ? 0 : depth, bias, to);
      for (; skips && count--; from += depth, to += columns)
        for_non_zeros(from, depth,
                      [=](Index k) { add_scaled(to, from[k], right + k * columns, columns); });
    }
  });
}

// Each thread adds its rows' share of left^T right to its own (width x columns) slice of `partial`,
// and that of right's column sums to its row of `partial_sums`. Either may be null.
template <class T>
void transposed_product(Index threads, const T* left, const T* right, Index rows, Index width,
                        Index columns, T* partial, T* partial_sums) {
  const T one = 1;
  for_row_ranges(threads, rows, width * columns / 16, [=](Index begin, Index end, Index part) {
    for (Index first = begin; first < end; first += kBlockRows) {
      Index count = std::min(kBlockRows, end - first);
      const T *from = left + first * width, *lines = right + first * columns;
      if (partial_sums)
        multiply_block<true, T>(&one, 0, 0, 1, lines, columns, count, nullptr,
                                partial_sums + part * columns);
      if (!partial) continue;
      T* to = partial + part * width * columns;
      bool skips = is_mostly_zeros(from, width);
      if (!skips)
        multiply_block<true, T>(from, 1, width, width, lines, columns, count, nullptr, to);
      for (; skips && count--; from += width, lines += columns)
        for_non_zeros(from, width,
                      [=](Index k) { add_scaled(to + k * columns, from[k], lines, columns); });
    }
  });
}
