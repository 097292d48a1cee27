// Each graph's sum of rows. Runs of rows are summed in the working precision and the runs in
// double, so that a large graph loses no digits.
#pragma once
#include "simd.h"

// One thread's share: the sums of the graphs that its rows belong to.
template <class T>
struct GraphSums {
  const Id* batch = nullptr;
  Index width = 0, lowest = 0;
  std::vector<double> sums = {};

  static GraphSums of_rows(Index begin, Index end, const Id* batch, Index width) {
    if (begin == end) return {};
    Index low = batch ? *std::min_element(batch + begin, batch + end) : 0;
    Index high = batch ? *std::max_element(batch + begin, batch + end) : 0;
    return {batch, width, low, std::vector<double>((high + 1 - low) * width)};
  }

  INLINE void add_rows(Index begin, Index end, const T* x) {
    constexpr Index kLongestRun = 32;
    for (Index first = begin, last; first < end; first = last) {
      Index graph = batch ? batch[first] : 0, limit = std::min(end, first + kLongestRun);
      for (last = first + 1; last < limit && (!batch || batch[last] == graph);) ++last;
      double* to = sums.data() + (graph - lowest) * width;
      for_vectors<T>(width, [&](Index c, int lanes) INLINED {
        Vec<T> sum = {};
        for (Index row = first; row < last; ++row) sum += load(x + row * width + c, lanes);
        for (int lane = 0; lane < lanes; ++lane) to[c + lane] += sum[lane];
      });
    }
  }
};

// Adds the threads' shares, and divides by each graph's size unless `sizes` is null.
template <class T>
void collect(const std::vector<GraphSums<T>>& shares, const T* sizes, Index graphs, Index width,
             T* out) {
  std::fill_n(out, graphs * width, T(0));
  for (const auto& share : shares)
    for (Index at = 0, graph = share.lowest; at < Index(share.sums.size()); at += width, ++graph) {
      double factor = sizes ? 1. / std::max(sizes[graph], T(1)) : 1;
      for (Index c = 0; c < width; ++c) out[graph * width + c] += T(factor * share.sums[at + c]);
    }
}

template <class T>
void graph_sums(Index threads, const T* x, const Id* batch, const T* sizes, Index rows, Index width,
                Index graphs, T* out) {
  std::vector<GraphSums<T>> shares(threads);
  for_row_ranges(threads, rows, width, [&](Index begin, Index end, Index part) {
    shares[part] = GraphSums<T>::of_rows(begin, end, batch, width);
    shares[part].add_rows(begin, end, x);
  });
  collect(shares, sizes, graphs, width, out);
}
