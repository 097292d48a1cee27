// Dropout whose mask is a hash of a seed and the position, so backward can make it again.
#pragma once
#include "simd.h"

template <class T>
void dropout(Index threads, const T* x, Index size, Index seed, double rate, T* out) {
  using Bits = typename VectorOf<uint32_t, kLanes<T>>::type;
  auto mix = [](Bits bits) INLINED {
    bits = (bits ^ bits >> 16) * 0x85ebca6bu;  // MurmurHash3's finaliser
    bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
    return bits ^ bits >> 16;
  };
  for_row_ranges(threads, size, 1, [=](Index begin, Index end, Index) {
    Bits lane = __builtin_convertvector(lane_numbers<T>(), Bits);
    for_vectors<T>(end - begin, [=](Index at, int lanes) INLINED {
      Bits bits = mix(mix(lane + uint32_t(begin + at + seed)) ^ uint32_t(seed >> 32));
      Vec<T> draw = __builtin_convertvector(bits >> 8, Vec<T>);
      Vec<T> factor = draw < T(rate * (1 << 24)) ? Vec<T>{} : splat(T(1 / (1 - rate)));
      store(out + begin + at, load(x + begin + at, lanes) * factor, lanes);
    });
  });
}
