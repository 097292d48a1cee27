// A row of `parts` holds a query, a key and a value; the output is sigmoid(query . key) value.
#pragma once
#include "simd.h"

template <class T>
INLINE T dot(const T* a, const T* b, Index width) {
  Vec<T> sum = {};
  for_vectors<T>(width, [&](Index c, int lanes) { sum += load(a + c, lanes) * load(b + c, lanes); });
  return sum_lanes<T>(sum);
}

template <class T>
INLINE void store_scaled(T* to, const T* from, T factor, Index width) {
  for_vectors<T>(width, [=](Index c, int lanes) { store(to + c, factor * load(from + c, lanes), lanes); });
}

template <class T>
INLINE T opening(const T* parts, Index width) {
  return 1 / (1 + std::exp(-dot(parts, parts + width, width)));
}

template <class T>
void gate_forward(Index, const T* parts, Index rows, Index width, T* out) {
  for (Index row = 0; row < rows; ++row, parts += 3 * width, out += width)
    store_scaled(out, parts + 2 * width, opening(parts, width), width);
}

template <class T>
void gate_backward(Index, const T* parts, Index rows, Index width, const T* grad, T* out) {
  for (Index row = 0; row < rows; ++row, parts += 3 * width, grad += width, out += 3 * width) {
    T open = opening(parts, width);
    T grad_score = dot(grad, parts + 2 * width, width) * open * (1 - open);
    store_scaled(out, parts + width, grad_score, width);
    store_scaled(out + width, parts, grad_score, width);
    store_scaled(out + 2 * width, grad, open, width);
  }
}
