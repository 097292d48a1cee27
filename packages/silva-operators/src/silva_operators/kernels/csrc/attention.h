// Graph attention: scores, softmax and the weighted sum in one pass over each target's edges.
// Heads go in groups of four, and score tensors are padded to whole groups.
#pragma once
#include "edge_softmax.h"
#include "sparse.h"

// A row of `nodes` holds its values, if `shared` is null, then from `scores_at` the source and
// target scores. A row of the output holds heads x channels, then heads x `feature_count`.
#define ATTENTION_INPUTS                                                                     \
  const T *nodes, Index node_stride, Index scores_at, const T *shared, const T *edge_scores, \
      const T *features, const Id *row_starts, const Id *table, Index rows, Index edges,     \
      Index heads, Index channels, Index feature_count, double slope
#define ATTENTION_ARGUMENTS                                                                     \
  nodes, node_stride, scores_at, shared, edge_scores, features, row_starts, table, rows, edges, \
      heads, channels, feature_count, slope

// Up to four heads, from head `first` on.
template <class T>
struct HeadGroup {
  Index first, heads, channels;
  bool is_shared, has_edge_data;
  const T* values;
  Index row_stride, head_stride;
};

// Calls body(group, softmax) for each group. The presets' shapes get their own copies of the body,
// with the loops over channels unrolled away.
template <class T, class Body>
INLINE void for_head_groups(ATTENTION_INPUTS, Body body) {
  Index padded = (heads + 3) / 4 * 4;
  for (Index h = 0; h < heads; h += 4) {
    const T* scores = nodes + scores_at + h;
    EdgeSoftmax<T> softmax = {scores, scores + padded, edge_scores ? edge_scores + h : nullptr,
                              node_stride, padded, row_starts, table, table + edges, T(slope)};
    auto run = [&](Index count, Index size, bool is_shared, bool has_edge_data) INLINED {
      body(HeadGroup<T>{h, count, size, is_shared, has_edge_data,
                        is_shared ? shared : nodes + h * size,
                        is_shared ? size : node_stride, is_shared ? 0 : size},
           softmax);
    };
    Index count = std::min<Index>(4, heads - h);
    if (count == 4 && channels == 16 && !shared && !edge_scores && !features)
      run(4, 16, false, false);
    else if (count == 4 && channels == 64 && shared) run(4, 64, true, true);
    else run(count, channels, shared != nullptr, true);
  }
}

template <class T>
void attention_forward(Index threads, ATTENTION_INPUTS, T* out) {
  const Id* source = table;
  Index width = heads * (channels + feature_count);
  Index fetched = outgrows_cache<T>(rows * node_stride) ? edges - kFetchAhead : 0;
  for_balanced_rows(threads, row_starts, rows, width, [=](Index begin, Index end) {
    auto run = [=](HeadGroup<T> g, EdgeSoftmax<T>& softmax) INLINED {
      for (Index row = begin; row < end;) {
        Index stop = softmax.weigh(row, end);
        for (const T* weights = softmax.weights; row < stop; ++row) {
          Index first = row_starts[row], count = row_starts[row + 1] - first;
          for (Index slot = first; slot < std::min(first + count, fetched); ++slot)
            prefetch(nodes + source[slot + kFetchAhead] * node_stride, node_stride);
          auto weights_of = [=](Index k) { return weights + 4 * k; };
          T* to = out + row * width;
          weighted_sum(to + g.first * g.channels, g.heads, g.channels, g.head_stride, count,
                       weights_of,
                       [=](Index k) { return g.values + source[first + k] * g.row_stride; });
          if (g.has_edge_data)
            weighted_sum(to + heads * g.channels + g.first * feature_count, g.heads, feature_count,
                         0, count, weights_of,
                         [=](Index k) { return features + (first + k) * feature_count; });
          weights += 4 * count;
        }
      }
    };
    for_head_groups<T>(ATTENTION_ARGUMENTS, run);
  });
}

// to[h] += weights[h] * from[h], for h < heads <= 4; a stride of zero adds the heads together.
template <class T>
INLINE void add_weighted(T* to, Index to_stride, Index heads, Index channels, const T* weights,
                         const T* from) {
  const T factors[4] = {weights[0], weights[1], weights[2], weights[3]};
  for_vectors<T>(channels, [&](Index c, int lanes) INLINED {
    Vec<T> sum = {};
    UNROLL for (int h = 0; h < 4; ++h) {
      if (h >= heads) break;
      Vec<T> term = factors[h] * load(from + h * channels + c, lanes);
      if (to_stride) add(to + h * to_stride + c, term, lanes);
      else sum += term;
    }
    if (!to_stride) add(to + c, sum, lanes);
  });
}

struct Edge {
  Id source, slot;
};

// The edges from a range of nodes to all others. A source's slots ascend, so they lie at its ends.
inline std::vector<Edge> edges_leaving(Index begin, Index end, const Id* row_starts,
                                       const Id* column_starts, const Id* column_slots) {
  std::vector<Edge> found;
  for (Id node = Id(begin); node < end; ++node) {
    const Id *low = column_slots + column_starts[node],
             *high = column_slots + column_starts[node + 1];
    while (low < high && *low < row_starts[begin]) found.push_back({node, *low++});
    while (low < high && high[-1] >= row_starts[end]) found.push_back({node, *--high});
  }
  return found;
}

// Each thread owns a range of nodes. An edge from one of its own nodes sends its gradient back at
// once; any other leaves eight numbers in `deferred`, for the source's owner to collect. In a batch
// of graphs nearly all are of the first kind. The two gradients of the edges are added to, and may
// be null; `grad_shared` is null if `shared` is.
template <class T>
void attention_backward(Index threads, ATTENTION_INPUTS, const Id* column_starts, const T* grad,
                        T* deferred, T* grad_nodes, T* grad_shared, T* grad_edge_scores,
                        T* grad_features) {
  const Id *source = table, *target = table + edges, *column_slots = table + 2 * edges;
  Index width = heads * (channels + feature_count);
  Index fetched = outgrows_cache<T>(rows * node_stride) ? edges - kFetchAhead : 0;
  for_balanced_rows(threads, row_starts, rows, width, [=](Index begin, Index end) {
    std::fill(grad_nodes + begin * node_stride, grad_nodes + end * node_stride, T(0));
    if (shared) std::fill(grad_shared + begin * channels, grad_shared + end * channels, T(0));
    auto is_own = [=](Index node) { return size_t(node - begin) < size_t(end - begin); };
    const auto foreign = edges_leaving(begin, end, row_starts, column_starts, column_slots);

    auto run = [=, &foreign](HeadGroup<T> g, EdgeSoftmax<T>& softmax) INLINED {
      Index features_at = heads * g.channels + g.first * feature_count;
      T* grad_values = g.is_shared ? grad_shared : grad_nodes + g.first * g.channels;
      T* grad_scores = grad_nodes + scores_at + g.first;
      auto grad_of = [=](Index row) { return grad + row * width + g.first * g.channels; };
      auto send = [=](Index node, const T* from, const T* weights, const T* grad_score) INLINED {
        add_weighted(grad_values + node * g.row_stride, g.head_stride, g.heads, g.channels, weights,
                     from);
        add_quad(grad_scores + node * node_stride, grad_score);
      };
      // Calls body(slot, at, the row's gradient, that of its features) for each edge of a block.
      auto for_edges = [=](Index row, Index stop, auto body) INLINED {
        for (Index slot = row_starts[row], at = 0; row < stop; ++row) {
          const T *own = grad_of(row), *of_features = grad + row * width + features_at;
          for (Index last = row_starts[row + 1]; slot < last; ++slot, at += 4)
            body(slot, at, own, of_features);
        }
      };

      for (Index row = begin, stop; row < end; row = stop) {
        stop = softmax.weigh(row, end);
        T *weights = softmax.weights, *dots = softmax.spare, *pulls = softmax.grad_scores;
        for_edges(row, stop, [=](Index slot, Index at, const T* own, const T* of_features) INLINED {
          if (slot < fetched)
            prefetch(nodes + source[slot + kFetchAhead] * node_stride, node_stride);
          Vec<T> sums[4] = {};
          multiply_heads(sums, g.heads, g.channels, own, g.channels,
                         g.values + source[slot] * g.row_stride, g.head_stride);
          if (g.has_edge_data)
            multiply_heads(sums, g.heads, feature_count, of_features, feature_count,
                           features + slot * feature_count, 0);
          store(dots + at, sum_lanes_of_four<T>(sums));
        });
        Index first = row_starts[row], padded = softmax.edge_stride;
        for (Index r = row; r < stop; ++r)
          store(
              grad_scores + r * node_stride + padded,
              softmax.differentiate(4 * (row_starts[r] - first), 4 * (row_starts[r + 1] - first)));
        for_edges(row, stop, [=](Index slot, Index at, const T* own, const T* of_features) INLINED {
          if (slot < fetched && is_own(source[slot + kFetchAhead]))
            prefetch(grad_nodes + source[slot + kFetchAhead] * node_stride, node_stride);
          if (g.has_edge_data && grad_edge_scores)
            add_quad(grad_edge_scores + slot * padded + g.first, pulls + at);
          if (g.has_edge_data && grad_features)
            add_weighted(grad_features + slot * feature_count, 0, g.heads, feature_count,
                         weights + at, of_features);
          if (is_own(source[slot])) return send(source[slot], own, weights + at, pulls + at);
          store(deferred + 8 * slot, load_as<Quad<T>>(weights + at));
          store(deferred + 8 * slot + 4, load_as<Quad<T>>(pulls + at));
        });
      }

      wait_for_all_threads();
      for (size_t at = 0; at < foreign.size(); ++at) {
        if (fetched > 0 && at + kFetchAhead < foreign.size()) {
          prefetch(target + foreign[at + kFetchAhead].slot, 1);
          Index soon = foreign[at + kFetchAhead / 2].slot;
          prefetch(deferred + 8 * soon, 8), prefetch(grad_of(target[soon]), g.heads * g.channels);
        }
        Index slot = foreign[at].slot;
        send(foreign[at].source, grad_of(target[slot]), deferred + 8 * slot,
             deferred + 8 * slot + 4);
      }
      wait_for_all_threads();
    };
    for_head_groups<T>(ATTENTION_ARGUMENTS, run);
  });
}
