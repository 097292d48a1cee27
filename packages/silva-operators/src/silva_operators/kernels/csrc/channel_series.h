// Channel attention in time linear in the width. While the scores are small, the power series of
// exp(a[i] b[j]) separates i from j, and sixteen terms leave an error below float32's rounding.
#pragma once
#include "simd.h"

template <class T>
class ChannelSeries {
 public:
  explicit ChannelSeries(Index width)
      : width(width), stride(width + kLanes<T>), storage(7 * stride) {}

  // False if the series does not hold for this sample, which then takes the exact path.
  bool start_sample(const T* query, const T* key, const T* value) {
    if (sizeof(T) > 4) return false;
    T lowest = key[0], highest = key[0], largest = 0;
    for (Index i = 0; i < width; ++i) {
      lowest = std::min(lowest, key[i]), highest = std::max(highest, key[i]);
      largest = std::max(largest, std::abs(query[i]));
    }
    // A softmax ignores a shift of the keys. Both factors are scaled into [-1, 1].
    key_scale = std::max((highest - lowest) / 2, T(1e-10));
    query_scale = std::max(largest, T(1e-10));
    T middle = (highest + lowest) / 2, radius = key_scale * query_scale, term = 1;
    if (!(radius <= kLargestScore)) return false;
    for (int n = 0; n < kTerms; term *= radius / T(++n)) terms[n] = term < T(1e-12) ? 0 : term;
    fill(q(), [=](Index at, int n) { return load(query + at, n) / query_scale; });
    fill(k(), [=](Index at, int n) { return (load(key + at, n) - middle) / key_scale; });
    convolve(q(), k(), total(), [](Index, int) { return splat(T(1)); });
    fill(share(), [=](Index at, int n) { return load(value + at, n) / load(total() + at); });
    return true;
  }

  void forward(T* out) {
    convolve(k(), q(), out, [=](Index at, int) { return load(share() + at); });
  }

  void backward(const T* grad, T* grad_value, T* grad_query, T* grad_key) {
    T *mean = scratch(0), *first = scratch(1), *second = scratch(2);
    auto g = [=](Index at, int n) { return load(grad + at, n); };
    convolve(q(), k(), mean, g);
    fill(mean, [=](Index at, int) { return load(mean + at) / load(total() + at); });
    std::copy_n(mean, width, grad_value);

    convolve(q(), k(), first, [=](Index at, int n) { return g(at, n) * load(k() + at); });
    convolve(q(), k(), second, [=](Index at, int) { return load(k() + at); });
    fill(grad_query, [=](Index at, int) {
      return key_scale * load(share() + at) *
             (load(first + at) - load(mean + at) * load(second + at));
    });

    auto reach = [=](Index at, int) { return query_scale * load(q() + at) * load(share() + at); };
    convolve(k(), q(), first, reach);
    convolve(k(), q(), second, [=](Index at, int n) { return reach(at, n) * load(mean + at); });
    fill(grad_key,
         [=](Index at, int n) { return g(at, n) * load(first + at) - load(second + at); });
  }

 private:
  static constexpr int kTerms = 16;
  static constexpr T kLargestScore = 2;
  Index width, stride;
  std::vector<T> storage;
  T key_scale = 0, query_scale = 0, terms[kTerms] = {};

  T* q() { return storage.data(); }
  T* k() { return q() + stride; }
  T* total() { return q() + 2 * stride; }
  T* share() { return q() + 3 * stride; }
  T* scratch(int which) { return q() + (4 + which) * stride; }

  template <class Values>
  INLINE void fill(T* out, Values values) {
    for_vectors<T>(width, [&](Index at, int lanes) { store(out + at, values(at, lanes), lanes); });
  }

  // out[i] = sum over j of exp(radius a[i] b[j]) weights[j].
  template <class Weights>
  void convolve(const T* a, const T* b, T* out, Weights weights) {
    Vec<T> moments[kTerms / 4][4] = {};
    for_vectors<T>(width, [&](Index at, int lanes) INLINED {
      Vec<T> power = first_lanes<T>(weights(at, lanes), lanes), factor = load(b + at);
      UNROLL for (int n = 0; n < kTerms; ++n, power *= factor) moments[n / 4][n % 4] += power;
    });
    T coefficients[kTerms];
    UNROLL for (int n = 0; n < kTerms; n += 4)
      store(coefficients + n, sum_lanes_of_four<T>(moments[n / 4]) * load_as<Quad<T>>(terms + n));
    fill(out, [&](Index at, int) {
      Vec<T> sum = {}, factor = load(a + at);
      UNROLL for (int n = kTerms - 1; n >= 0; --n) sum = sum * factor + coefficients[n];
      return sum;
    });
  }
};
