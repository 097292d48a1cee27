// A row of `parts` holds a query, a key and a value, which are one affine map of a row of y. The
// output is sigmoid(query . key) value.
#pragma once
#include "product.h"

template <class T>
INLINE T dot(const T* a, const T* b, Index width) {
  Vec<T> sum = {};
  for_vectors<T>(width,
                 [&](Index c, int lanes) { sum += load(a + c, lanes) * load(b + c, lanes); });
  return sum_lanes<T>(sum);
}

template <class T>
INLINE void store_scaled(T* to, const T* from, T factor, Index width) {
  for_vectors<T>(width,
                 [=](Index c, int lanes) { store(to + c, factor * load(from + c, lanes), lanes); });
}

template <class T>
INLINE T opening(const T* parts, Index width) {
  return 1 / (1 + std::exp(-dot(parts, parts + width, width)));
}

template <class T>
void gate_forward(Index threads, const T* y, const T* matrix, const T* bias, Index rows,
                  Index width, T* parts, T* out) {
  product(threads, y, matrix, bias, rows, width, 3 * width, false, parts);
  for (Index row = 0; row < rows; ++row, parts += 3 * width, out += width)
    store_scaled(out, parts + 2 * width, opening(parts, width), width);
}

// The gradients of the matrix and the bias are as in transposed_product.
template <class T>
void gate_backward(Index threads, const T* y, const T* transposed, const T* parts, Index rows,
                   Index width, const T* grad, T* grad_y, T* grad_matrix, T* grad_bias) {
  std::vector<T> grad_parts(3 * rows * width);
  T* to = grad_parts.data();
  for (Index row = 0; row < rows; ++row, parts += 3 * width, grad += width, to += 3 * width) {
    T open = opening(parts, width);
    T grad_score = dot(grad, parts + 2 * width, width) * open * (1 - open);
    store_scaled(to, parts + width, grad_score, width);
    store_scaled(to + width, parts, grad_score, width);
    store_scaled(to + 2 * width, grad, open, width);
  }
  product<T>(threads, grad_parts.data(), transposed, nullptr, rows, 3 * width, width, false,
             grad_y);
  transposed_product(threads, y, grad_parts.data(), rows, width, 3 * width, grad_matrix, grad_bias);
}
