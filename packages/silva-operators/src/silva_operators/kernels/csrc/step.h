// What happens between two steps, in either direction: the damping and the signal map.
#pragma once
#include "simd.h"

// Turns fz into the next state, and writes that state's signal to y unless it is null.
template <class T>
void step_forward(Index threads, const T* z, T* fz, Index size, double alpha, Index has_tanh,
                  T* y) {
  for_row_ranges(threads, size, 1, [=](Index begin, Index end, Index) {
    for_vectors<T>(end - begin, [=](Index offset, int lanes) INLINED {
      Index at = begin + offset;
      Vec<T> next = load(fz + at, lanes);
      if (alpha != 1) next = load(z + at, lanes) + T(alpha) * (next - load(z + at, lanes));
      store(fz + at, next, lanes);
      if (y) store(y + at, has_tanh ? tanh_lanes<T>(next) : next, lanes);
    });
  });
}

// out = (1 - alpha) carried + alpha (grad_y + grad_mean[graph] / sizes[graph]) (1 - y^2).
// Any of y, grad_y, grad_mean and batch may be null.
template <class T>
void step_backward(Index threads, const T* carried, const T* y, const T* grad_y, const T* grad_mean,
                   const T* sizes, const Id* batch, Index rows, Index width, double alpha, T* out) {
  for_row_ranges(threads, rows, width, [=](Index begin, Index end, Index) {
    for (Index row = begin; row < end; ++row) {
      Index start = row * width, graph = batch ? batch[row] : 0;
      T share = 1 / sizes[graph];
      for_vectors<T>(width, [&](Index c, int lanes) INLINED {
        Vec<T> g = grad_y ? load(grad_y + start + c, lanes) : Vec<T>{};
        if (grad_mean) g += share * load(grad_mean + graph * width + c, lanes);
        if (y) g *= 1 - load(y + start + c, lanes) * load(y + start + c, lanes);
        if (alpha != 1) g = T(alpha) * g + T(1 - alpha) * load(carried + start + c, lanes);
        store(out + start + c, g, lanes);
      });
    }
  });
}
