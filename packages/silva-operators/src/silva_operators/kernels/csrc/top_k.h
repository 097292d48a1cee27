// Each query's k best keys within its graph. Scores are made a register tile at a time and
// dropped unless they beat the k-th best so far, so no nodes x nodes matrix exists.
#pragma once
#include <utility>

#include "simd.h"

// The last lane of `before`, then all but the last of `value`.
template <class V, size_t... lanes>
INLINE V shifted(V before, V value, std::index_sequence<lanes...>) {
  return __builtin_shufflevector(before, value, (lanes + sizeof...(lanes) - 1)...);
}

// One row's best scores so far, descending, kept without branches. Among equals the earlier key
// stays ahead, and NaN counts as largest.
template <class T>
struct Best {
  using Keys = decltype(Vec<T>{} < Vec<T>{});
  Vec<T> scores = splat(-kInfinity<T>);
  Keys keys = Keys{} - 1;

  static INLINE void offer(Best* best, Index count, T score, Id key) {
    constexpr auto lanes = std::make_index_sequence<kLanes<T>>();
    const Best entry = {splat(score == score ? score : kInfinity<T>), Keys{} + key};
    Best before = {splat(kInfinity<T>)};
    for (Index v = 0; v < count; ++v) {
      Best own = best[v];
      Best above = {shifted(before.scores, own.scores, lanes),
                    shifted(before.keys, own.keys, lanes)};
      Best next = {above.scores < entry.scores ? above.scores : entry.scores,
                   above.scores < entry.scores ? above.keys : entry.keys};
      best[v] = {own.scores < entry.scores ? next.scores : own.scores,
                 own.scores < entry.scores ? next.keys : own.keys};
      before = own;
    }
  }
};

// Rows are sorted by graph; `first` and `last` bound each row's graph. The score is
// query . key + offset[key]. Places that stay empty hold -1.
template <class T>
void top_k(Index threads, const T* queries, const T* keys, const T* offset, const Id* first,
           const Id* last, Index rows, Index width, Index k, Index exclude_self, Id* out) {
  constexpr Index kVectors = kVectorBytes == 64 ? 4 : 2, kTile = kVectors * kLanes<T>, kRows = 6;
  constexpr Index kBlock = 16 * kRows;
  // Keys are transposed tile by tile, with the offsets as one more channel.
  Index tiles = (rows + kTile - 1) / kTile, tile_size = (width + 1) * kTile;
  std::vector<Vec<T>> storage(tiles * (width + 1) * kVectors);
  T* packed = reinterpret_cast<T*>(storage.data());
  for_row_ranges(threads, rows, width, [=](Index begin, Index end, Index) {
    for (Index row = begin; row < end; ++row) {
      T* to = packed + row / kTile * tile_size + row % kTile;
      for (Index c = 0; c < width; ++c) to[c * kTile] = keys[row * width + c];
      to[width * kTile] = offset ? offset[row] : 0;
    }
  });
  in_parallel(threads, rows * width * kTile, [=](Index part, Index parts) {
    Index parts_of_row = (k + kLanes<T> - 1) / kLanes<T>;
    std::vector<Best<T>> all_best(kBlock * parts_of_row);
    for (Index begin = part * kBlock; begin < rows; begin += parts * kBlock) {
      Index end = std::min(rows, begin + kBlock);
      std::fill(all_best.begin(), all_best.end(), Best<T>());
      for (Index tile = first[begin] / kTile; tile * kTile < last[end - 1]; ++tile)
        for (Index row = begin; row < end; row += kRows) {
          Index count = std::min(kRows, end - row), start = tile * kTile;
          if (start >= last[row + count - 1] || start + kTile <= first[row]) continue;
          const T *key = packed + tile * tile_size, *query[kRows];
          Vec<T> sums[kRows][kVectors];
          UNROLL for (Index i = 0; i < kRows; ++i) {
            query[i] = queries + std::min(row + i, end - 1) * width;
            UNROLL for (Index v = 0; v < kVectors; ++v)
              sums[i][v] = load(key + width * kTile + v * kLanes<T>);
          }
          for (Index c = 0; c < width; ++c)
            UNROLL for (Index i = 0; i < kRows; ++i)
              UNROLL for (Index v = 0; v < kVectors; ++v)
                sums[i][v] += query[i][c] * load(key + c * kTile + v * kLanes<T>);
          T tile_scores[kRows][kTile];
          UNROLL for (Index i = 0; i < kRows; ++i)
            UNROLL for (Index v = 0; v < kVectors; ++v)
              store(tile_scores[i] + v * kLanes<T>, sums[i][v]);
          for (Index i = 0, own = row; i < count; ++i, ++own) {
            Best<T>* best = all_best.data() + (own - begin) * parts_of_row;
            T bound = best[parts_of_row - 1].scores[(k - 1) % kLanes<T>];
            uint64_t better = 0;
            UNROLL for (Index at = 0; at < kTile; at += kLanes<T>)
              better |= lanes_above<T>(load(tile_scores[i] + at), bound) << at;
            for (; better; better &= better - 1) {
              Index at = __builtin_ctzll(better), other = start + at;
              if (other >= first[own] && other < last[own] && !(exclude_self && other == own))
                Best<T>::offer(best, parts_of_row, tile_scores[i][at], Id(other));
            }
          }
        }
      for (Index row = begin; row < end; ++row)
        for (Index place = 0; place < k; ++place)
          out[row * k + place] = Id(
              all_best[(row - begin) * parts_of_row + place / kLanes<T>].keys[place % kLanes<T>]);
    }
  });
}
