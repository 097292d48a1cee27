// Nearest channels within a sample. Values lie on a line, so after a sort each channel's k nearest
// are a window around it: `left` of them below, and the rest above.
#pragma once
#include <numeric>

#include "simd.h"

// A stable sort with NaN last. Counting smaller values beats comparing until rows get long.
template <class T>
void sort_channels(const T* y, Index width, T* keys, Id* order) {
  for (Index i = 0; i < width; ++i) keys[i] = y[i] == y[i] ? y[i] : kInfinity<T>;
  if (width > 1024) {
    std::iota(order, order + width, 0);
    return std::stable_sort(order, order + width, [=](Id a, Id b) { return keys[a] < keys[b]; });
  }
  for_vectors<T>(width, [=](Index at, int lanes) INLINED {
    Vec<T> own = load(keys + at, lanes), position = lane_numbers<T>() + T(at);
    decltype(own < own) rank = {};
    for (Index j = 0; j < at; ++j) rank = keys[j] <= own ? rank + 1 : rank;
    for (Index j = at; j < at + lanes; ++j) {
      auto or_equal = keys[j] <= own ? rank + 1 : rank, strictly = keys[j] < own ? rank + 1 : rank;
      rank = T(j) < position ? or_equal : strictly;
    }
    for (Index j = at + lanes; j < width; ++j) rank = keys[j] < own ? rank + 1 : rank;
    for (int lane = 0; lane < lanes; ++lane) order[rank[lane]] = Id(at + lane);
  });
}

// Writes, per sample, the sorted order and then each position's `left`.
template <class T>
void link_channels(Index threads, const T* y, Index samples, Index width, Index k, Id* links) {
  for_row_ranges(threads, samples, width * 16, [=](Index begin, Index end, Index) {
    std::vector<T> keys(width), padded(width + 2 * k + kLanes<T>, kInfinity<T>);
    std::fill_n(padded.begin(), k, -kInfinity<T>);
    T* sorted = padded.data() + k;
    for (Index sample = begin; sample < end; ++sample) {
      Id *order = links + 2 * sample * width, *left = order + width;
      sort_channels(y + sample * width, width, keys.data(), order);
      for (Index p = 0; p < width; ++p) sorted[p] = keys[order[p]];
      for_vectors<T>(width, [=](Index p, int lanes) INLINED {
        Vec<T> own = load(sorted + p), count = {};
        // The a-th below is in if it beats the one above that would take its place.
        for (Index a = 1, rival = k; a <= k; ++a, --rival) {
          Vec<T> below = own - load(sorted + p - a), above = load(sorted + p + rival) - own;
          if (a <= rival) count = below <= above ? count + 1 : count;
          else count = below < above ? count + 1 : count;
        }
        for (int lane = 0; lane < lanes; ++lane)
          left[p + lane] =
              Id(std::min(std::max(Index(count[lane]), p + lane + k - width + 1), p + lane));
      });
    }
  });
}

// The mean over each channel's links, or the transpose of that map.
template <class T>
void link_mean(Index threads, const T* x, const Id* links, Index samples, Index width, Index k,
               Index transposed, T* out) {
  for_row_ranges(threads, samples, width * 16, [=](Index begin, Index end, Index) {
    Index size = width + 2 * k + kLanes<T>;
    std::vector<T> storage(5 * size);
    // Beyond the ends the reach is zero, so nothing links there.
    T *sorted = storage.data() + k, *down = sorted + size, *up = down + size;
    T *degree = up + size, *sums = degree + size;
    auto sum_links = [=](Index p, auto value_at) INLINED {
      Vec<T> sum = {}, none = {};
      for (Index a = 1; a <= k; ++a) {
        Vec<T> own_down = load(down + p), own_up = load(up + p);
        Vec<T> their_up = load(up + p - a), their_down = load(down + p + a);
        sum += (own_down > their_up ? own_down : their_up) >= T(a) ? value_at(p - a) : none;
        sum += (own_up > their_down ? own_up : their_down) >= T(a) ? value_at(p + a) : none;
      }
      return sum;
    };
    for (Index sample = begin; sample < end; ++sample) {
      const Id *order = links + 2 * sample * width, *left = order + width;
      for (Index p = 0; p < width; ++p)
        sorted[p] = x[sample * width + order[p]], down[p] = T(left[p]), up[p] = T(k - left[p]);
      for (Index p = 0; p < width; p += kLanes<T>) {
        Vec<T> count = sum_links(p, [](Index) { return splat(T(1)); });
        store(degree + p, count > 0 ? count : splat(T(1)));
        if (transposed) store(sorted + p, load(sorted + p) / load(degree + p));
      }
      for (Index p = 0; p < width; p += kLanes<T>) {
        Vec<T> sum = sum_links(p, [=](Index q) { return load(sorted + q); });
        store(sums + p, transposed ? sum : sum / load(degree + p));
      }
      for (Index p = 0; p < width; ++p) out[sample * width + order[p]] = sums[p];
    }
  });
}
