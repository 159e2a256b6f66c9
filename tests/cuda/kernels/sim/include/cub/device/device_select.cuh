// Stands in for CUB's header on the simulated runtime.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>

namespace cub {

struct DeviceSelect {
  template <class In, class Out, class Count, class Predicate>
  static cudaError_t If(void* storage, size_t& bytes, In in, Out* out, Count* selected, int size,
                        Predicate predicate, cudaStream_t stream) {
    const size_t needed = 767 + size / 256;
    if (storage == nullptr) {
      bytes = needed;
      return cudaSuccess;
    }
    if (bytes < needed) return cudaErrorInvalidValue;
    const auto select = [=] {
      std::memset(storage, 0, needed);
      Count count = 0;
      for (int64_t i = 0; i < size; ++i) {
        if (predicate(in[i])) out[count++] = in[i];
      }
      *selected = count;
    };
    return eagervm::sim::Enqueue(
        "cub::DeviceSelect::If", stream, select,
        {.uses = {{storage, bytes}, {out, sizeof(Out)}, {selected, sizeof(Count)}},
         .kernel = reinterpret_cast<const void*>(&If<In, Out, Count, Predicate>)});
  }
};

}  // namespace cub
