// Each graph's sum of rows, divided by its size unless `sizes` is null. Runs of rows are summed in
// the working precision and the runs in double, so that a large graph loses no digits.
#pragma once
#include "simd.h"

template <class T>
void graph_sums(Index threads, const T* x, const Id* batch, const T* sizes, Index rows, Index width,
                Index graphs, T* out) {
  constexpr Index kLongestRun = 32;
  std::vector<std::vector<double>> partials(threads);
  std::vector<Index> lowest(threads);
  for_row_ranges(threads, rows, width, [&](Index begin, Index end, Index part) {
    if (begin == end) return;
    Index low = batch ? *std::min_element(batch + begin, batch + end) : 0;
    Index high = batch ? *std::max_element(batch + begin, batch + end) : 0;
    lowest[part] = low, partials[part].resize((high + 1 - low) * width);
    for (Index first = begin, last; first < end; first = last) {
      Index graph = batch ? batch[first] : 0, limit = std::min(end, first + kLongestRun);
      for (last = first + 1; last < limit && (!batch || batch[last] == graph);) ++last;
      double* to = partials[part].data() + (graph - low) * width;
      for_vectors<T>(width, [=](Index c, int lanes) INLINED {
        Vec<T> sum = {};
        for (Index row = first; row < last; ++row) sum += load(x + row * width + c, lanes);
        for (int lane = 0; lane < lanes; ++lane) to[c + lane] += sum[lane];
      });
    }
  });
  std::fill_n(out, graphs * width, T(0));
  for (Index part = 0; part < threads; ++part)
    for (Index at = 0, graph = lowest[part]; at < Index(partials[part].size());
         at += width, ++graph) {
      double share = sizes ? 1. / std::max(sizes[graph], T(1)) : 1;
      for (Index c = 0; c < width; ++c) out[graph * width + c] += T(share * partials[part][at + c]);
    }
}
