// The library's entry points: a plain C interface with no dependency on torch or Python.
// Callers validate every index and shape; nothing here checks them again.
#include <utility>

#include "attention.h"
#include "channel_attention.h"
#include "channel_links.h"
#include "dropout.h"
#include "gate.h"
#include "graph_sums.h"
#include "product.h"
#include "sparse.h"
#include "step.h"
#include "tail.h"
#include "top_k.h"

namespace {

// Every argument arrives as one 64-bit word: a pointer, an Index or a double.
template <class Argument>
Argument from_word(const char* word) {
  static_assert(sizeof(Argument) == 8);
  Argument argument;
  std::memcpy(&argument, word, 8);
  return argument;
}

template <class... Arguments, size_t... positions>
void unpack(void (*kernel)(Arguments...), const char* words, std::index_sequence<positions...>) {
  kernel(from_word<Arguments>(words + 8 * positions)...);
}

template <class... Arguments>
void invoke(void (*kernel)(Arguments...), const char* words) {
  unpack(kernel, words, std::index_sequence_for<Arguments...>());
}

}  // namespace

#ifdef _WIN32
#define PUBLIC extern "C" __declspec(dllexport)
#else
#define PUBLIC extern "C" __attribute__((visibility("default")))
#endif

#define EXPORT(name)                                                         \
  PUBLIC void name##_f32(const char* words) { invoke(name<float>, words); } \
  PUBLIC void name##_f64(const char* words) { invoke(name<double>, words); }

PUBLIC void sort_edges_f32(const char* words) { invoke(sort_edges, words); }
EXPORT(aggregate)
EXPORT(edge_dot)
EXPORT(attention_forward)
EXPORT(attention_backward)
EXPORT(gate_forward)
EXPORT(gate_backward)
EXPORT(graph_sums)
EXPORT(tanh_forward)
EXPORT(tail_forward)
EXPORT(tail_backward)
EXPORT(step_forward)
EXPORT(step_backward)
EXPORT(channel_attention_forward)
EXPORT(channel_attention_backward)
EXPORT(link_channels)
EXPORT(link_mean)
EXPORT(top_k)
EXPORT(dropout)
EXPORT(product)
EXPORT(transposed_product)
