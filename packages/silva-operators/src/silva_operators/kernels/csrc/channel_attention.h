// out[j] = sum_i value[i] softmax_j(query[i] key[j]), per sample. The scores have rank one, so a
// row's largest is known beforehand and no matrix is ever stored.
#pragma once
#include "channel_series.h"

// Four rows of one sample's attention at a time: they share loads, stores and lane sums.
template <class T>
struct ChannelRows {
  Index width, stride;
  std::vector<T> storage;
  const T* key = nullptr;
  T lowest = 0, highest = 0;
  Quad<T> query, value, inverse_total;

  explicit ChannelRows(Index width)
      : width(width), stride(width + kLanes<T>), storage(4 * stride) {}
  INLINE T* powers(int i) { return storage.data() + i * stride; }

  void start_sample(const T* keys) {
    key = keys, lowest = highest = keys[0];
    for (Index j = 1; j < width; ++j)
      lowest = std::min(lowest, key[j]), highest = std::max(highest, key[j]);
  }

  // Rows past the end get a value of zero.
  INLINE void compute(const T* queries, const T* values, Index first) {
    Quad<T> peak;
    UNROLL for (int i = 0; i < 4; ++i) {
      query[i] = first + i < width ? queries[first + i] : 0;
      value[i] = first + i < width ? values[first + i] : 0;
      peak[i] = query[i] > 0 ? highest : lowest;
    }
    Vec<T> totals[4] = {};
    for_vectors<T>(width, [&](Index j, int lanes) INLINED {
      Vec<T> k = load(key + j, lanes);
      UNROLL for (int i = 0; i < 4; ++i) {
        Vec<T> power = first_lanes<T>(exp_lanes<T>((k - peak[i]) * query[i]), lanes);
        totals[i] += power;
        store(powers(i) + j, power);
      }
    });
    inverse_total = 1 / sum_lanes_of_four<T>(totals);
  }
};

template <class T>
void channel_attention_forward(Index threads, const T* value, const T* query, const T* key,
                               Index samples, Index width, T* out) {
  for_row_ranges(threads, samples, width * width, [=](Index begin, Index end, Index) {
    ChannelRows<T> rows(width);
    ChannelSeries<T> series(width);
    for (Index at = begin * width; at < end * width; at += width) {
      if (series.start_sample(query + at, key + at, value + at)) {
        series.forward(out + at);
        continue;
      }
      rows.start_sample(key + at);
      std::fill_n(out + at, width, T(0));
      for (Index first = 0; first < width; first += 4) {
        rows.compute(query + at, value + at, first);
        Quad<T> share = rows.value * rows.inverse_total;
        for_vectors<T>(width, [&](Index j, int lanes) INLINED {
          Vec<T> sum = load(out + at + j, lanes);
          UNROLL for (int i = 0; i < 4; ++i) sum += share[i] * load(rows.powers(i) + j);
          store(out + at + j, sum, lanes);
        });
      }
    }
  });
}

template <class T>
void channel_attention_backward(Index threads, const T* value, const T* query, const T* key,
                                Index samples, Index width, const T* grad, T* grad_value,
                                T* grad_query, T* grad_key) {
  for_row_ranges(threads, samples, width * width, [=](Index begin, Index end, Index) {
    ChannelRows<T> rows(width);
    ChannelSeries<T> series(width);
    for (Index at = begin * width; at < end * width; at += width) {
      if (series.start_sample(query + at, key + at, value + at)) {
        series.backward(grad + at, grad_value + at, grad_query + at, grad_key + at);
        continue;
      }
      rows.start_sample(key + at);
      std::fill_n(grad_key + at, width, T(0));
      for (Index first = 0; first < width; first += 4) {
        rows.compute(query + at, value + at, first);
        Vec<T> means[4] = {}, moments[4] = {};
        for_vectors<T>(width, [&](Index j, int lanes) INLINED {
          Vec<T> g = load(grad + at + j, lanes);
          UNROLL for (int i = 0; i < 4; ++i) means[i] += g * load(rows.powers(i) + j);
        });
        Quad<T> mean = sum_lanes_of_four<T>(means) * rows.inverse_total;
        Quad<T> share = rows.value * rows.inverse_total, reach = share * rows.query;
        for_vectors<T>(width, [&](Index j, int lanes) INLINED {
          Vec<T> g = load(grad + at + j, lanes), k = load(key + at + j, lanes);
          Vec<T> sum = load(grad_key + at + j, lanes);
          UNROLL for (int i = 0; i < 4; ++i) {
            Vec<T> grad_score = load(rows.powers(i) + j) * (g - mean[i]);
            moments[i] += grad_score * k;
            sum += grad_score * reach[i];
          }
          store(grad_key + at + j, sum, lanes);
        });
        Quad<T> moment = sum_lanes_of_four<T>(moments) * share;
        for (Index i = 0; i < std::min<Index>(4, width - first); ++i)
          grad_value[at + first + i] = mean[i], grad_query[at + first + i] = moment[i];
      }
    }
  });
}
