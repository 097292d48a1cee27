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
  Index row_stride = shared ? channels : node_stride, head_stride = shared ? 0 : channels;
  for_balanced_rows(threads, row_starts, rows, width, [=](Index begin, Index end) {
    std::vector<T> scratch;
    for (Index h = 0; h < heads; h += 4) {
      const T* scores = nodes + scores_at + h;
      const EdgeSoftmax<T> softmax = {scores, scores + padded, edge_scores ? edge_scores + h : nullptr,
                                      node_stride, padded, source, T(slope)};
      const T* values = shared ? shared : nodes + h * channels;
      Index group = std::min<Index>(4, heads - h);
      for (Index row = begin; row < end; ++row) {
        Index first = row_starts[row], count = row_starts[row + 1] - first;
        T *weights = edge_scratch(scratch, count), *to = out + row * width;
        softmax.weigh(row, first, count, weights);
        auto weights_of = [=](Index k) { return weights + 4 * k; };
        weighted_sum(to + h * channels, group, channels, head_stride, count, weights_of,
                     [=](Index k) { return values + source[first + k] * row_stride; });
        if (feature_count)
          weighted_sum(to + heads * channels + h * feature_count, group, feature_count, 0, count,
                       weights_of, [=](Index k) { return features + (first + k) * feature_count; });
      }
    }
  });
}

// to[h] += weights[h] * from[h], for h < heads <= 4; a stride of zero adds the heads together.
template <class T>
INLINE void add_weighted(T* to, Index to_stride, Index heads, Index channels, Quad<T> weights,
                         const T* from) {
  for_vectors<T>(channels, [&](Index c, int lanes) __attribute__((always_inline)) {
    Vec<T> sum = {};
    UNROLL for (int h = 0; h < 4; ++h) {
      if (h >= heads) break;
      Vec<T> term = weights[h] * load(from + h * channels + c, lanes);
      if (to_stride) store(to + h * to_stride + c, load(to + h * to_stride + c, lanes) + term, lanes);
      else sum += term;
    }
    if (!to_stride) store(to + c, load(to + c, lanes) + sum, lanes);
  });
}

// Each thread owns a range of nodes. An edge from one of its own nodes sends its gradient back at
// once; any other leaves eight numbers in `deferred`, for the source's owner to collect. In a batch
// of graphs nearly all are of the first kind. The caller zeroes every gradient but the edge scores'.
template <class T>
void attention_backward(Index threads, ATTENTION_INPUTS, const Id* column_starts, const T* grad,
                        T* deferred, T* grad_nodes, T* grad_shared, T* grad_edge_scores,
                        T* grad_features) {
  const Id *source = table, *target = table + edges, *column_slots = table + 2 * edges;
  Index padded = padded_heads(heads), width = heads * (channels + feature_count);

  auto run_group = [=](Index begin, Index end, Index h, Index group, Index channels,
                       Index feature_count, bool is_shared) __attribute__((always_inline)) {
    const T* scores = nodes + scores_at + h;
    const EdgeSoftmax<T> softmax = {scores, scores + padded, edge_scores ? edge_scores + h : nullptr,
                                    node_stride, padded, source, T(slope)};
    Index row_stride = is_shared ? channels : node_stride, head_stride = is_shared ? 0 : channels;
    const T* values = is_shared ? shared : nodes + h * channels;
    T *grad_values = is_shared ? grad_shared : grad_nodes + h * channels;
    T* grad_scores = grad_nodes + scores_at + h;
    auto send = [=](Index from, const T* g, Quad<T> weight, Quad<T> grad_score) __attribute__((always_inline)) {
      add_weighted(grad_values + from * row_stride, head_stride, group, channels, weight, g);
      T* to = grad_scores + from * node_stride;
      store(to, load_as<Quad<T>>(to) + grad_score);
    };

    std::vector<T> weight_scratch, dot_scratch;
    for (Index row = begin; row < end; ++row) {
      Index first = row_starts[row], count = row_starts[row + 1] - first;
      T *weights = edge_scratch(weight_scratch, count), *dots = edge_scratch(dot_scratch, count);
      softmax.weigh(row, first, count, weights);
      const T* g = grad + row * width + h * channels;
      const T* g_features = grad + row * width + heads * channels + h * feature_count;
      Quad<T> mean = {}, grad_target = {};
      for (Index k = 0, slot = first; k < count; ++k, ++slot) {
        Vec<T> sums[4] = {};
        multiply_heads(sums, group, channels, g, channels, values + source[slot] * row_stride, head_stride);
        multiply_heads(sums, group, feature_count, g_features, feature_count,
                       features + slot * feature_count, 0);
        Quad<T> dot = sum_lanes_of_four<T>(sums);
        mean += load_as<Quad<T>>(weights + 4 * k) * dot;
        store(dots + 4 * k, dot);
      }
      for (Index k = 0, slot = first; k < count; ++k, ++slot) {
        Quad<T> weight = load_as<Quad<T>>(weights + 4 * k);
        Quad<T> grad_score = weight * (load_as<Quad<T>>(dots + 4 * k) - mean);
        grad_score = softmax.score(row, slot) > 0 ? grad_score : grad_score * softmax.slope;
        grad_target += grad_score;
        if (edge_scores) store(grad_edge_scores + slot * padded + h, grad_score);
        add_weighted(grad_features + slot * feature_count, 0, group, feature_count, weight, g_features);
        if (source[slot] >= begin && source[slot] < end) send(source[slot], g, weight, grad_score);
        else store(deferred + 8 * slot, weight), store(deferred + 8 * slot + 4, grad_score);
      }
      store(grad_scores + row * node_stride + padded, grad_target);
    }

    wait_for_all_threads();
    for (Index row = begin; row < end; ++row) {
      auto collect = [=](Index slot) __attribute__((always_inline)) {
        send(row, grad + target[slot] * width + h * channels, load_as<Quad<T>>(deferred + 8 * slot),
             load_as<Quad<T>>(deferred + 8 * slot + 4));
      };
      // A source's slots ascend, so those of other threads lie at the two ends.
      const Id *low = column_slots + column_starts[row], *high = column_slots + column_starts[row + 1];
      for (; low < high && *low < row_starts[begin]; ++low) collect(*low);
      for (; low < high && high[-1] >= row_starts[end]; --high) collect(high[-1]);
    }
    wait_for_all_threads();
  };

  for_balanced_rows(threads, row_starts, rows, width, [=](Index begin, Index end) {
    for (Index h = 0; h < heads; h += 4) {
      Index group = std::min<Index>(4, heads - h);
      // The default shape gets its own copy, with the loops over channels unrolled away.
      if (group == 4 && channels == 16 && !feature_count && !shared) run_group(begin, end, h, 4, 16, 0, false);
      else run_group(begin, end, h, group, channels, feature_count, shared != nullptr);
    }
  });
}
