// The softmax of four heads over each target's edges. It takes a block of rows at a time, since a
// single row of a sparse graph is too short to fill a vector or to hide an exponential's latency.
#pragma once
#include "simd.h"

template <class T>
struct EdgeSoftmax {
  const T *source_scores, *target_scores, *edge_scores;
  Index node_stride, edge_stride;
  const Id *row_starts, *source, *target;
  T slope;
  // Four numbers for each edge of the block. After `weigh`, `spare` is the caller's.
  T *scores = nullptr, *weights = nullptr, *spare = nullptr, *grad_scores = nullptr;
  std::vector<T> storage = {};

  // Weighs the edges of some rows from `begin` on, and returns the row after them.
  INLINE Index weigh(Index begin, Index limit) {
    Index first = row_starts[begin], end = begin + 1;
    while (end < limit && row_starts[end + 1] - first <= kBlockEdges) ++end;
    Index size = 4 * (row_starts[end] - first), stride = size / 16 * 16 + 32;
    if (Index(storage.size()) < 4 * stride) storage.resize(8 * stride);
    scores = storage.data(), weights = scores + stride;
    spare = weights + stride, grad_scores = spare + stride;

    T *raw = scores, *powers = spare;
    for (Index at = 0, slot = first; at < size; at += 4, ++slot) {
      Quad<T> sum = load_as<Quad<T>>(target_scores + target[slot] * node_stride) +
                    load_as<Quad<T>>(source_scores + source[slot] * node_stride);
      store(raw + at, edge_scores ? sum + load_as<Quad<T>>(edge_scores + slot * edge_stride) : sum);
    }
    store(raw + size, Vec<T>{});
    Vec<T> reach = {};
    for (Index at = 0; at < size; at += kLanes<T>) {
      Vec<T> score = load(raw + at), magnitude;
      score = score > 0 ? score : score * slope, magnitude = score > 0 ? score : -score;
      reach = magnitude > reach ? magnitude : reach;
      store(powers + at, score);
    }
    if (lanes_above<T>(reach, kSafeScore)) shift_large_rows(begin, end);
    for (Index at = 0; at < size; at += kLanes<T>)
      store(powers + at, exp_lanes<T>(load(powers + at)));
    for (Index row = begin; row < end; ++row) {
      Index from = 4 * (row_starts[row] - first), to = 4 * (row_starts[row + 1] - first);
      Vec<T> scale =
          repeat_quad<T>(1 / sum_edges(from, to, [=](Index at) { return load(powers + at); }));
      // What spills past the row is overwritten by the next.
      for (Index at = from; at < to; at += kLanes<T>)
        store(weights + at, load(powers + at) * scale);
    }
    return end;
  }

  // From the weights' gradients in `spare` to `grad_scores`, for one row. Returns their sum.
  INLINE Quad<T> differentiate(Index from, Index to) {
    Vec<T> mean = repeat_quad<T>(
        sum_edges(from, to, [this](Index at) { return load(weights + at) * load(spare + at); }));
    return sum_edges(from, to, [=](Index at) {
      Vec<T> grad = load(weights + at) * (load(spare + at) - mean);
      grad = load(scores + at) > 0 ? grad : grad * slope;
      store(grad_scores + at, grad);
      return grad;
    });
  }

  // Each head's sum of the vectors values(at), over a row's part of the block.
  template <class Values>
  static INLINE Quad<T> sum_edges(Index from, Index to, Values values) {
    Vec<T> sum = {};
    for (; from + kLanes<T> < to; from += kLanes<T>) sum += values(from);
    Vec<T> last = values(from);
    sum += lane_numbers<T>() < T(to - from) ? last : Vec<T>{};
    return sum_quads<T>(sum);
  }

  static constexpr Index kBlockEdges = 64;
  static constexpr T kSafeScore = 30;

  // Only scores whose exponentials could overflow or vanish need their largest subtracted.
  void shift_large_rows(Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      T* from = spare + 4 * Index(row_starts[row] - row_starts[begin]);
      T* to = spare + 4 * Index(row_starts[row + 1] - row_starts[begin]);
      Quad<T> largest = Quad<T>{} - kInfinity<T>;
      for (T* at = from; at < to; at += 4)
        largest = load_as<Quad<T>>(at) > largest ? load_as<Quad<T>>(at) : largest;
      Quad<T> shift = largest * largest > kSafeScore * kSafeScore ? largest : Quad<T>{};
      for (T* at = from; at < to; at += 4) store(at, load_as<Quad<T>>(at) - shift);
    }
  }
};
