// What the files of CPU kernels share: the loop over elements.
#pragma once

#include <eagervm/tensor/operator.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "backend/cpu/parallel.h"
#include "backend/kernel_table.h"
#include "tensor/ops/formulas.h"
#include "tensor/ops/layout.h"

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
// glibc has vector versions of these, but declares them only under -ffast-math.
extern "C" {
[[gnu::simd("notinbranch")]] float expf(float) noexcept;
[[gnu::simd("notinbranch")]] float logf(float) noexcept;
[[gnu::simd("notinbranch")]] double exp(double) noexcept;
[[gnu::simd("notinbranch")]] double log(double) noexcept;
}
#endif

namespace eagervm::cpu {

using namespace backend;
using internal::ForEachRow;
using internal::Offsets;

class Kernels : public KernelTable {
 public:
  explicit Kernels(std::vector<OperatorDef>& operators) : KernelTable(operators, "cpu") {}

  template <class List, class F>
  void Add(std::string_view name, List types, const F& kernel) {
    KernelTable::Add(name, types, Counted<F>{kernel});
  }

 private:
  // A kernel with an operand of this many elements keeps its core for longer than a helper takes to
  // wake. Every product that is divided among threads has one.
  static constexpr int64_t kLongOperand = 1 << 15;

  template <class F>
  struct Counted {
    template <class T>
    absl::Status operator()(const KernelArgs& args) const {
      const auto is_long = [](const TensorView& view) { return view.numel() >= kLongOperand; };
      std::optional<BusyCore> busy;
      if (std::ranges::any_of(args.inputs, is_long) || std::ranges::any_of(args.outputs, is_long)) {
        busy.emplace();
      }
      return kernel.template operator()<T>(args);
    }

    [[no_unique_address]] F kernel;
  };
};

void AddCopyKernels(Kernels& kernels);
void AddElementwiseKernels(Kernels& kernels);
void AddReductionKernels(Kernels& kernels);
void AddMatMulKernels(Kernels& kernels);
void AddCrossEntropyKernels(Kernels& kernels);

// An operand within one row.
template <class T>
struct Strided {
  T operator[](int64_t i) const { return data[i * step]; }
  const T* data;
  int64_t step;
};
template <class T>
struct Constant {
  T operator[](int64_t /*i*/) const { return value; }
  T value;
};

// An input is either apart from the output or the same elements, so no iteration needs another.
template <class Out, class F, class... Operand>
void VectorLoop(Out* out, int64_t count, F formula, Operand... in) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) out[i] = formula(in[i]...);
}

// These take the rows that vectorise: contiguous ones, where one of the last two may be constant.
template <class Out, class F, class A>
bool TryVectorLoop(Out* out, int64_t count, F formula, Strided<A> a) {
  if (a.step == 1) VectorLoop(out, count, formula, a.data);
  return a.step == 1;
}
template <class Out, class F, class A, class B, class... Front>
bool TryLastTwo(Out* out, int64_t count, F formula, Strided<A> a, Strided<B> b, Front... front) {
  if (a.step == 1 && b.step == 1) {
    VectorLoop(out, count, formula, front..., a.data, b.data);
  } else if (a.step == 1 && b.step == 0) {
    VectorLoop(out, count, formula, front..., a.data, Constant<B>{*b.data});
  } else if (a.step == 0 && b.step == 1) {
    VectorLoop(out, count, formula, front..., Constant<A>{*a.data}, b.data);
  } else {
    return false;
  }
  return true;
}
template <class Out, class F, class A, class B>
bool TryVectorLoop(Out* out, int64_t count, F formula, Strided<A> a, Strided<B> b) {
  return TryLastTwo(out, count, formula, a, b);
}
template <class Out, class F, class A, class B, class C>
bool TryVectorLoop(Out* out, int64_t count, F formula, Strided<A> a, Strided<B> b, Strided<C> c) {
  return a.step == 1 && TryLastTwo(out, count, formula, b, c, a.data);
}

template <class Out, class F, class... In>
void MapRow(Out* out, int64_t step, int64_t count, F formula, Strided<In>... in) {
  if (step == 1 && TryVectorLoop(out, count, formula, in...)) return;
  for (int64_t i = 0; i < count; ++i) out[i * step] = formula(in[i]...);
}

// A multiple of every vector's length, so that a loop of this many has no scalar tail.
inline constexpr int64_t kVectorBlock = 16;

template <class T, class F>
[[gnu::noinline]] void MapBlock(T* out, F formula, const T* in) {
  VectorLoop(out, kVectorBlock, formula, in);
}

// MapRow for a formula whose vector and scalar versions round differently, as exp and log do. Every
// element goes through the same instructions, whatever its position and its tensor's strides.
template <class T, class F>
void MapRowInBlocks(T* out, int64_t step, int64_t count, F formula, Strided<T> in) {
  for (int64_t first = 0; first < count; first += kVectorBlock) {
    const int64_t size = std::min(kVectorBlock, count - first);
    if (size == kVectorBlock && step == 1 && in.step == 1) {
      MapBlock(out + first, formula, in.data + first);
      continue;
    }
    T block[kVectorBlock];
    for (int64_t i = 0; i < kVectorBlock; ++i) block[i] = i < size ? in[first + i] : T{1};
    MapBlock(block, formula, block);
    for (int64_t i = 0; i < size; ++i) out[(first + i) * step] = block[i];
  }
}

template <class... In, class F, size_t... kIndex>
void MapIndexed(const TensorView& out, const TensorView* in, F formula,
                std::index_sequence<kIndex...> /*indices*/) {
  ForEachRow(out.shape, {&out, &in[kIndex]...},
             [&](const Offsets& offsets, const Offsets& steps, int64_t count) {
               MapRow(out.As<std::invoke_result_t<F, In...>>() + offsets[0], steps[0], count,
                      formula,
                      Strided<In>{static_cast<const In*>(in[kIndex].data) + offsets[kIndex + 1],
                                  steps[kIndex + 1]}...);
             });
}

// Sets out = formula(in[0], in[1], ...), with broadcasting.
template <class... In, class F>
absl::Status Map(const TensorView& out, const TensorView* in, F formula) {
  MapIndexed<In...>(out, in, formula, std::index_sequence_for<In...>());
  return absl::OkStatus();
}

}  // namespace eagervm::cpu
