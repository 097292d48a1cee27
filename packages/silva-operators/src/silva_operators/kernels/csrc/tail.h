// The elementwise parts of a step: the signal map, and sum, activation and LayerNorm in one pass.
#pragma once
#include "simd.h"

template <class T>
void tanh_forward(Index threads, const T* x, Index size, T* out) {
  for_row_ranges(threads, size, 1, [=](Index begin, Index end, Index) {
    for_vectors<T>(end - begin, [=](Index at, int lanes) INLINED {
      store(out + begin + at, tanh_lanes<T>(load(x + begin + at, lanes)), lanes);
    });
  });
}

enum Activation : Index { kIdentity, kRelu, kTanh };

#define TAIL_INPUTS                                                                            \
  const T *stimulus, const T *per_row, const T *per_graph, const Id *batch, const T *gain,     \
      const T *bias, Index rows, Index width, Activation activation, double eps
#define TAIL_ARGUMENTS stimulus, per_row, per_graph, batch, gain, bias, rows, width, activation, eps

// Rows go four at a time, which shares the lane sums and hides their latency.
template <class T>
struct TailRows {
  Index width, stride;
  std::vector<T> activated;
  Quad<T> mean, inverse_deviation;

  explicit TailRows(Index width) : width(width), stride(width + kLanes<T>), activated(4 * stride) {}
  INLINE T* row(int i) { return activated.data() + i * stride; }

  INLINE void compute(Index first, int count, const T* stimulus, const T* per_row,
                      const T* per_graph, const Id* batch, Activation activation, bool normalise,
                      T eps, T* total = nullptr) {
    Vec<T> sums[4] = {}, squares[4] = {};
    UNROLL for (int i = 0; i < 4; ++i) {
      if (i >= count) break;
      Index start = (first + i) * width, graph = batch ? batch[first + i] * width : 0;
      for_vectors<T>(width, [&](Index c, int lanes) INLINED {
        Vec<T> x = load(stimulus + start + c, lanes);
        if (per_row) x += load(per_row + start + c, lanes);
        if (per_graph) x += load(per_graph + graph + c, lanes);
        if (total) store(total + start + c, x, lanes);
        if (activation == kRelu) x = x < 0 ? Vec<T>{} : x;
        if (activation == kTanh) x = tanh_lanes<T>(x);
        store(row(i) + c, x);
        sums[i] += x;
      });
    }
    if (!normalise) return;
    mean = sum_lanes_of_four<T>(sums) / T(width);
    for_vectors<T>(width, [&](Index c, int lanes) INLINED {
      UNROLL for (int i = 0; i < 4; ++i) {
        Vec<T> centred = first_lanes<T>(load(row(i) + c) - mean[i], lanes);
        squares[i] += centred * centred;
      }
    });
    Quad<T> variance = sum_lanes_of_four<T>(squares) / T(width) + eps;
    UNROLL for (int i = 0; i < 4; ++i) variance[i] = std::sqrt(variance[i]);
    inverse_deviation = 1 / variance;
  }

  INLINE Vec<T> normalised(int i, Index c) {
    return (load(row(i) + c) - mean[i]) * inverse_deviation[i];
  }
};

// `out` starts at row `begin`. `total`, unless null, gets the terms' sum, which is all that
// backward needs of them.
template <class T>
INLINE void tail_forward_rows(TailRows<T>& block, Index begin, Index end, TAIL_INPUTS, T* total,
                              T* out) {
  for (Index first = begin; first < end; first += 4) {
    int count = int(std::min<Index>(4, end - first));
    block.compute(first, count, stimulus, per_row, per_graph, batch, activation, gain, T(eps),
                  total);
    for (int i = 0; i < count; ++i)
      for_vectors<T>(width, [&](Index c, int lanes) INLINED {
        Vec<T> x = gain ? block.normalised(i, c) * load(gain + c, lanes) + load(bias + c, lanes)
                        : load(block.row(i) + c);
        store(out + (first - begin + i) * width + c, x, lanes);
      });
  }
}

// `grad` starts at row `begin`. Writes `grad_sum`, and adds to whichever of the last three is not
// null. Those of the gain and the bias have a row for each thread.
template <class T>
INLINE void tail_backward_rows(TailRows<T>& block, Index begin, Index end, Index part, TAIL_INPUTS,
                               const T* grad, T* grad_sum, T* grad_stimulus, T* grad_gain,
                               T* grad_bias) {
  for (Index first = begin; first < end; first += 4) {
    int count = int(std::min<Index>(4, end - first));
    block.compute(first, count, stimulus, per_row, per_graph, batch, activation, gain, T(eps));
    Vec<T> sums[4] = {}, moments[4] = {};
    if (gain)
      for_vectors<T>(width, [&](Index c, int lanes) INLINED {
        Vec<T> for_gain = {}, for_bias = {}, scale = load(gain + c, lanes);
        UNROLL for (int i = 0; i < 4; ++i) {
          if (i >= count) break;
          Vec<T> g = load(grad + (first - begin + i) * width + c, lanes);
          Vec<T> product = g * block.normalised(i, c);
          for_gain += product, for_bias += g;
          sums[i] += g * scale, moments[i] += product * scale;
        }
        if (grad_gain) add(grad_gain + part * width + c, for_gain, lanes);
        if (grad_bias) add(grad_bias + part * width + c, for_bias, lanes);
      });
    Quad<T> mean = sum_lanes_of_four<T>(sums) / T(width);
    Quad<T> moment = sum_lanes_of_four<T>(moments) / T(width);
    for (int i = 0; i < count; ++i) {
      Index start = (first + i) * width;
      for_vectors<T>(width, [&](Index c, int lanes) INLINED {
        Vec<T> g = load(grad + (start - begin * width) + c, lanes), x = load(block.row(i) + c);
        if (gain)
          g = (g * load(gain + c, lanes) - mean[i] - block.normalised(i, c) * moment[i]) *
              block.inverse_deviation[i];
        if (activation == kRelu) g = x <= 0 ? Vec<T>{} : g;
        if (activation == kTanh) g *= 1 - x * x;
        store(grad_sum + start + c, g, lanes);
        if (grad_stimulus) add(grad_stimulus + start + c, g, lanes);
      });
    }
  }
}

template <class T>
void tail_forward(Index threads, TAIL_INPUTS, T* out) {
  for_row_ranges(threads, rows, width, [=](Index begin, Index end, Index) {
    TailRows<T> block(width);
    tail_forward_rows<T>(block, begin, end, TAIL_ARGUMENTS, nullptr, out + begin * width);
  });
}

template <class T>
void tail_backward(Index threads, TAIL_INPUTS, const T* grad, T* grad_sum, T* grad_gain,
                   T* grad_bias) {
  for_row_ranges(threads, rows, width, [=](Index begin, Index end, Index part) {
    TailRows<T> block(width);
    tail_backward_rows<T>(block, begin, end, part, TAIL_ARGUMENTS, grad + begin * width, grad_sum,
                          nullptr, grad_gain, grad_bias);
  });
}
