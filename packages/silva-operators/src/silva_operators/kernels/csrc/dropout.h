// Dropout whose mask is a hash of a seed and the position, so backward can make it again.
#pragma once
#include "simd.h"

// The factors for a vector's worth of entries, from `position` on.
template <class T>
INLINE Vec<T> dropout_factors(Index position, Index seed, double rate) {
  using Bits = typename VectorOf<uint32_t, kLanes<T>>::type;
  auto mix = [](Bits bits) INLINED {
    bits = (bits ^ bits >> 16) * 0x85ebca6bu;  // MurmurHash3's finaliser
    bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
    return bits ^ bits >> 16;
  };
  Bits lane = __builtin_convertvector(lane_numbers<T>(), Bits);
  Bits bits = mix(mix(lane + uint32_t(position + seed)) ^ uint32_t(seed >> 32));
  Vec<T> draw = __builtin_convertvector(bits >> 8, Vec<T>);
  return draw < T(rate * (1 << 24)) ? Vec<T>{} : splat(T(1 / (1 - rate)));
}

template <class T>
void dropout(Index threads, const T* x, Index size, Index seed, double rate, T* out) {
  for_row_ranges(threads, size, 1, [=](Index begin, Index end, Index) {
    for_vectors<T>(end - begin, [=](Index offset, int lanes) INLINED {
      Index at = begin + offset;
      store(out + at, load(x + at, lanes) * dropout_factors<T>(at, seed, rate), lanes);
    });
  });
}
