// Products over a sparse pattern whose edges are grouped by row.
#pragma once
#include "simd.h"

// Two counting sorts fill `packed` with the parts of an Adjacency, in the order it lists them.
inline void sort_edges(Index, const Id* source, const Id* target, Index edges, Index sources,
                       Index targets, Id* packed) {
  Id *row_starts = packed, *column_starts = row_starts + targets + 1;
  Id *sorted_source = column_starts + sources + 1, *sorted_target = sorted_source + edges;
  Id *column_slots = sorted_target + edges, *order = column_slots + edges;
  auto sort = [edges](const Id* keys, Index count, Id* starts, Id* sorted) {
    std::fill_n(starts, count + 1, 0);
    for (Index e = 0; e < edges; ++e) ++starts[keys[e]];
    for (Index key = 0; key < count; ++key) starts[key + 1] += starts[key];
    for (Index e = edges; e-- > 0;) sorted[--starts[keys[e]]] = Id(e);
  };
  sort(target, targets, row_starts, order);
  for (Index slot = 0; slot < edges; ++slot) {
    sorted_source[slot] = source[order[slot]];
    sorted_target[slot] = target[order[slot]];
  }
  sort(sorted_source, sources, column_starts, column_slots);
}

// Calls body(begin, end) on ranges of rows that cost about the same, so hubs do not stall a thread.
template <class Body>
void for_balanced_rows(Index threads, const Id* starts, Index rows, Index width, Body body) {
  auto cost_before = [&](Index row) { return starts[row] + 4 * row; };
  in_parallel(threads, cost_before(rows) * width, [&](Index part, Index parts) {
    auto boundary = [&](Index share) {
      Index wanted = cost_before(rows) * share / parts;
      auto is_before = [&](const Id& start) { return cost_before(&start - starts) < wanted; };
      return std::partition_point(starts, starts + rows, is_before) - starts;
    };
    body(boundary(part), boundary(part + 1));
  });
}

// out[h] = sum over k < count of weights_of(k)[h] * values_of(k)[h], for h < heads. A head stride
// of zero means that the heads share their values. Four sums run at once, to hide latency.
template <class T, class Weights, class Values>
INLINE void weighted_sum(T* out, Index heads, Index channels, Index head_stride, Index count,
                         Weights weights_of, Values values_of) {
  auto put = [&](Index head, Index c, Vec<T> sum, int lanes) {
    store(out + head * channels + c, sum, lanes);
  };
  Index h = 0;
  for (; h + 4 <= heads; h += 4) {
    for_vectors<T>(channels, [&](Index c, int lanes) INLINED {
      Vec<T> sums[4] = {};
      for (Index k = 0; k < count; ++k) {
        const T *w = weights_of(k) + h, *v = values_of(k) + h * head_stride + c;
        UNROLL for (int i = 0; i < 4; ++i) sums[i] += w[i] * load(v + i * head_stride, lanes);
      }
      UNROLL for (int i = 0; i < 4; ++i) put(h + i, c, sums[i], lanes);
    });
  }
  for (; h < heads; ++h) {
    Index done = 0;
    for (; done + 4 * kLanes<T> <= channels; done += 4 * kLanes<T>) {
      Vec<T> sums[4] = {};
      for (Index k = 0; k < count; ++k) {
        const T w = weights_of(k)[h], *v = values_of(k) + h * head_stride + done;
        UNROLL for (int i = 0; i < 4; ++i) sums[i] += w * load(v + i * kLanes<T>);
      }
      UNROLL for (int i = 0; i < 4; ++i) put(h, done + i * kLanes<T>, sums[i], kLanes<T>);
    }
    for_vectors<T>(channels - done, [&](Index c, int lanes) INLINED {
      Vec<T> sum = {};
      for (Index k = 0; k < count; ++k)
        sum += weights_of(k)[h] * load(values_of(k) + h * head_stride + done + c, lanes);
      put(h, done + c, sum, lanes);
    });
  }
}

// sums[h] += a[h] * b[h], lane by lane, for h < heads <= 4.
template <class T>
INLINE void multiply_heads(Vec<T> (&sums)[4], Index heads, Index channels, const T* a,
                           Index a_stride, const T* b, Index b_stride) {
  for_vectors<T>(channels, [&](Index c, int lanes) INLINED {
    UNROLL for (int h = 0; h < 4; ++h)
      if (h < heads)
        sums[h] += load(a + h * a_stride + c, lanes) * load(b + h * b_stride + c, lanes);
  });
}

// With `slots`, a row's edges are listed there; without, they are consecutive.
template <class T>
void aggregate(Index threads, const T* values, const T* weights, const Id* starts, const Id* ends,
               const Id* slots, Index rows, Index heads, Index channels, T* out) {
  Index width = heads * channels;
  auto run = [=](auto slot_of) {
    for_balanced_rows(threads, starts, rows, width, [=](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) {
        Index first = starts[row];
        weighted_sum(
            out + row * width, heads, channels, channels, starts[row + 1] - first,
            [=](Index k) { return weights + slot_of(first + k) * heads; },
            [=](Index k) { return values + ends[slot_of(first + k)] * width; });
      }
    });
  };
  if (slots) run([=](Index k) { return Index(slots[k]); });
  else run([](Index k) { return k; });
}

template <class T>
void edge_dot(Index threads, const T* targets, const T* sources, const Id* starts,
              const Id* source, Index rows, Index heads, Index channels, T* out) {
  Index width = heads * channels;
  for_balanced_rows(threads, starts, rows, width, [=](Index begin, Index end) {
    for (Index row = begin; row < end; ++row)
      for (Index e = starts[row]; e < starts[row + 1]; ++e) {
        const T *a = targets + row * width, *b = sources + source[e] * width;
        Index h = 0;
        for (; h + 4 <= heads; h += 4) {
          Vec<T> sums[4] = {};
          multiply_heads(sums, 4, channels, a + h * channels, channels, b + h * channels, channels);
          store(out + e * heads + h, sum_lanes_of_four<T>(sums));
        }
        for (; h < heads; ++h) {
          Vec<T> sums[4] = {};
          multiply_heads(sums, 1, channels, a + h * channels, 0, b + h * channels, 0);
          out[e * heads + h] = sum_lanes<T>(sums[0]);
        }
      }
  });
}
