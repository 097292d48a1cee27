// Graph attention: scores, softmax and the weighted sum in one pass over each target's edges.
// Heads go in groups of four, and score tensors are padded to whole groups.
#pragma once
#include "sparse.h"

// The softmax of one group of heads.
template <class T>
struct EdgeSoftmax {
  const T *source_scores, *target_scores, *edge_scores;
  Index node_stride, edge_stride;
  const Id* source;
  T slope;

  INLINE Quad<T> score(Index row, Index slot) const {
    Quad<T> sum = load_as<Quad<T>>(target_scores + row * node_stride) +
                  load_as<Quad<T>>(source_scores + source[slot] * node_stride);
    return edge_scores ? sum + load_as<Quad<T>>(edge_scores + slot * edge_stride) : sum;
  }

  // Writes four weights for each of the row's `count` edges.
  INLINE void weigh(Index row, Index first, Index count, T* weights) const {
    Quad<T> largest = Quad<T>{} - kInfinity<T>;
    for (Index k = 0; k < count; ++k) {
      Quad<T> s = score(row, first + k);
      s = s > 0 ? s : s * slope;
      largest = s > largest ? s : largest;
      store(weights + 4 * k, s);
    }
    Vec<T> shift = repeat_quad<T>(largest), total = {};
    for_vectors<T>(4 * count, [&](Index at, int lanes) __attribute__((always_inline)) {
      Vec<T> power = exp_nonpositive<T>(first_lanes<T>(load(weights + at, lanes) - shift, lanes));
      total += first_lanes<T>(power, lanes);
      store(weights + at, power);
    });
    Vec<T> scale = repeat_quad<T>(1 / sum_quads<T>(total));
    for (Index at = 0; at < 4 * count; at += kLanes<T>) store(weights + at, load(weights + at) * scale);
  }
};

// Room for four numbers an edge, and for whole-vector stores past the last edge.
template <class T>
INLINE T* edge_scratch(std::vector<T>& scratch, Index count) {
  if (Index(scratch.size()) < 4 * count + kLanes<T>) scratch.resize(8 * count + kLanes<T>);
  return scratch.data();
}

inline Index padded_heads(Index heads) { return (heads + 3) / 4 * 4; }

// A row of `nodes` holds its values, if `shared` is null, then from `scores_at` the source and
// target scores. A row of `out` holds heads x channels, then heads x `feature_count`.
#define ATTENTION_INPUTS                                                                        \
  const T *nodes, Index node_stride, Index scores_at, const T *shared, const T *edge_scores,    \
      const T *features, const Id *row_starts, const Id *table, Index rows, Index edges,        \
      Index heads, Index channels, Index feature_count, double slope

template <class T>
void attention_forward(Index threads, ATTENTION_INPUTS, T* out) {
  const Id* source = table;
  Index padded = padded_heads(heads), width = heads * (channels + feature_count);
  Heads<const T> all_values = {shared ? shared : nodes, shared ? channels : node_stride,
                               shared ? 0 : channels};
  for_balanced_rows(threads, row_starts, rows, width, [=](Index begin, Index end) {
    std::vector<T> scratch;
    for (Index h = 0; h < heads; h += 4) {
      const T* scores = nodes + scores_at + h;
      const EdgeSoftmax<T> softmax = {scores, scores + padded, edge_scores ? edge_scores + h : nullptr,
                                      node_stride, padded, source, T(slope)};
      const Heads<const T> values = all_values.from_head(h);
      Index group = std::min<Index>(4, heads - h);
      for (Index row = begin; row < end; ++row) {
        Index first = row_starts[row], count = row_starts[row + 1] - first;
        T *weights = edge_scratch(scratch, count), *to = out + row * width;
        softmax.weigh(row, first, count, weights);
        auto weights_of = [=](Index k) { return weights + 4 * k; };
        weighted_sum(to + h * channels, group, channels, values.head_stride, count, weights_of,
                     [=](Index k) { return values.at(source[first + k]); });
        if (features)
          weighted_sum(to + heads * channels + h * feature_count, group, feature_count, 0, count,
                       weights_of, [=](Index k) { return features + (first + k) * feature_count; });
      }
    }
  });
}

// Walks the edges by target for the scores' gradients, then by source for the values', so that no
// two threads write to one row. `per_edge` is scratch for eight numbers an edge. The caller zeroes
// `grad_shared` and `grad_features`.
template <class T>
void attention_backward(Index threads, ATTENTION_INPUTS, const Id* column_starts, const T* grad,
                        T* per_edge, T* grad_nodes, T* grad_shared, T* grad_edge_scores,
                        T* grad_features) {
  const Id *source = table, *target = table + edges, *column_slots = table + 2 * edges;
  Index padded = padded_heads(heads), width = heads * (channels + feature_count);
  Heads<const T> all_values = {shared ? shared : nodes, shared ? channels : node_stride,
                               shared ? 0 : channels};
  for (Index h = 0; h < heads; h += 4) {
    const T* scores = nodes + scores_at + h;
    const EdgeSoftmax<T> softmax = {scores, scores + padded, edge_scores ? edge_scores + h : nullptr,
                                    node_stride, padded, source, T(slope)};
    const Heads<const T> values = all_values.from_head(h);
    Index group = std::min<Index>(4, heads - h);

    for_balanced_rows(threads, row_starts, rows, width, [=](Index begin, Index end) {
      std::vector<T> scratch;
      for (Index row = begin; row < end; ++row) {
        Index first = row_starts[row], count = row_starts[row + 1] - first;
        T *weights = edge_scratch(scratch, count), *kept = per_edge + 8 * first;
        softmax.weigh(row, first, count, weights);
        const T* g = grad + row * width + h * channels;
        const T* g_features = grad + row * width + heads * channels + h * feature_count;
        Quad<T> mean = {}, grad_target = {};
        auto dot_edges = [&](Index group, Index channels, bool with_features) __attribute__((always_inline)) {
          for (Index k = 0; k < count; ++k) {
            Vec<T> sums[4] = {};
            multiply_heads(sums, group, channels, g, channels, values.at(source[first + k]),
                           values.head_stride);
            if (with_features)
              multiply_heads(sums, group, feature_count, g_features, feature_count,
                             features + (first + k) * feature_count, 0);
            Quad<T> dot = sum_lanes_of_four<T>(sums);
            mean += load_as<Quad<T>>(weights + 4 * k) * dot;
            store(kept + 8 * k + 4, dot);
          }
        };
        // With the default shape known at compile time, the row's gradient stays in registers.
        if (group == 4 && channels == 16 && !features) dot_edges(4, 16, false);
        else dot_edges(group, channels, features);
        for (Index k = 0; k < count; ++k) {
          Quad<T> weight = load_as<Quad<T>>(weights + 4 * k);
          Quad<T> grad_score = weight * (load_as<Quad<T>>(kept + 8 * k + 4) - mean);
          grad_score = softmax.score(row, first + k) > 0 ? grad_score : grad_score * softmax.slope;
          grad_target += grad_score;
          store(kept + 8 * k, weight);
          store(kept + 8 * k + 4, grad_score);
          if (edge_scores) store(grad_edge_scores + (first + k) * padded + h, grad_score);
          if (features)
            weighted_sum<true>(grad_features + (first + k) * feature_count, group, feature_count,
                               feature_count, 1, [=](Index) { return weights + 4 * k; },
                               [=](Index) { return g_features; });
        }
        store(grad_nodes + row * node_stride + scores_at + padded + h, grad_target);
      }
    });

    for_balanced_rows(threads, column_starts, rows, width, [=](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) {
        const Id* slots = column_slots + column_starts[row];
        Index count = column_starts[row + 1] - column_starts[row];
        auto weights_of = [=](Index k) { return per_edge + 8 * Index(slots[k]); };
        auto grad_of = [=](Index k) { return grad + target[slots[k]] * width + h * channels; };
        T* to = grad_nodes + row * node_stride;
        Quad<T> grad_source = {};
        for (Index k = 0; k < count; ++k) grad_source += load_as<Quad<T>>(weights_of(k) + 4);
        store(to + scores_at + h, grad_source);
        if (shared)
          weighted_sum<true>(grad_shared + row * channels, group, channels, channels, count,
                             weights_of, grad_of);
        else weighted_sum(to + h * channels, group, channels, channels, count, weights_of, grad_of);
      }
    });
  }
}
