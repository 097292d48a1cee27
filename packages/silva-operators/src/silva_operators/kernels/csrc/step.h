// All that lies between the terms of one step and those of the next, in either direction: the
// tail, dropout, damping, the signal map and the graphs' sums. A block of rows goes through them
// all while it is in the fastest cache.
#pragma once
#include "dropout.h"
#include "graph_sums.h"
#include "tail.h"

#define STEP_INPUTS \
  TAIL_INPUTS, const T *sizes, Index graphs, double alpha, double rate, Index seed

constexpr Index kStepRows = 16;

// Writes the next state, which may overwrite z. The other outputs may be null: the tail's `total`,
// f(z), the next signal y, and each graph's mean of it.
template <class T>
void step_forward(Index threads, STEP_INPUTS, const T* z, Index has_tanh, T* next, T* total, T* fz,
                  T* y, T* means) {
  std::vector<GraphSums<T>> shares(threads);
  for_row_ranges(threads, rows, width, [=, &shares](Index begin, Index end, Index part) {
    TailRows<T> tail(width);
    std::vector<T> storage(kStepRows * width);
    T* block = storage.data();
    if (means) shares[part] = GraphSums<T>::of_rows(begin, end, batch, width);
    for (Index first = begin; first < end; first += kStepRows) {
      Index last = std::min(end, first + kStepRows);
      tail_forward_rows(tail, first, last, TAIL_ARGUMENTS, total, block);
      for_vectors<T>((last - first) * width, [=](Index offset, int lanes) INLINED {
        Index at = first * width + offset;
        Vec<T> x = load(block + offset, lanes);
        if (rate) x *= dropout_factors<T>(at, seed, rate);
        if (fz) store(fz + at, x, lanes);
        if (alpha != 1) x = load(z + at, lanes) + T(alpha) * (x - load(z + at, lanes));
        store(next + at, x, lanes);
        if (y) store(y + at, has_tanh ? tanh_lanes<T>(x) : x, lanes);
      });
      if (means) shares[part].add_rows(first, last, y);
    }
  });
  if (means) collect(shares, sizes, graphs, width, means);
}

// Completes the gradient of a step's result, from what the step after it left:
//   grad = keep later + (grad_y + grad_mean[graph] / sizes[graph]) (1 - y^2).
// It may overwrite `later`, and y, grad_y and grad_mean may be null. Unless `grad_sum` is null, it
// goes on through the step's tail, and `grad_graphs`, if given, gets each graph's sum of that.
template <class T>
void step_backward(Index threads, STEP_INPUTS, const T* later, double keep, const T* y,
                   const T* grad_y, const T* grad_mean, T* grad, T* grad_sum, T* grad_graphs,
                   T* grad_stimulus, T* grad_gain, T* grad_bias) {
  std::vector<GraphSums<T>> shares(threads);
  for_row_ranges(threads, rows, width, [=, &shares](Index begin, Index end, Index part) {
    TailRows<T> tail(width);
    std::vector<T> storage(kStepRows * width);
    T* block = storage.data();
    if (grad_graphs) shares[part] = GraphSums<T>::of_rows(begin, end, batch, width);
    for (Index first = begin; first < end; first += kStepRows) {
      Index last = std::min(end, first + kStepRows);
      for (Index row = first; row < last; ++row) {
        Index graph = batch ? batch[row] : 0;
        T share = 1 / sizes[graph];
        // The sums that forward saved have left the cache by now.
        if (grad_sum) prefetch(stimulus + row * width, width);
        for_vectors<T>(width, [=](Index c, int lanes) INLINED {
          Index at = row * width + c;
          Vec<T> g = grad_y ? load(grad_y + at, lanes) : Vec<T>{};
          if (grad_mean) g += share * load(grad_mean + graph * width + c, lanes);
          if (y) g *= 1 - load(y + at, lanes) * load(y + at, lanes);
          if (keep) g += T(keep) * load(later + at, lanes);
          store(grad + at, g, lanes);
          if (rate) g *= dropout_factors<T>(at, seed, rate);
          store(block + (row - first) * width + c, T(alpha) * g, lanes);
        });
      }
      if (!grad_sum) continue;
      tail_backward_rows(tail, first, last, part, TAIL_ARGUMENTS, block, grad_sum, grad_stimulus,
                         grad_gain, grad_bias);
      if (grad_graphs) shares[part].add_rows(first, last, grad_sum);
    }
  });
  if (grad_graphs) collect<T>(shares, nullptr, graphs, width, grad_graphs);
}
