// Reducing each of several segments to one output, in an order that only the layout decides.
//
// A Rule says what is computed. On the device it has:
//   State Load(int64_t output, int64_t offset, int64_t index) const;  // A segment's term `index`.
//   void Store(int64_t output, State state) const;
// and a Combine, which is commutative, and whose Empty() is the State of no terms.
#pragma once

#include <cmath>
#include <cstdlib>
#include <cub/block/block_reduce.cuh>
#include <limits>
#include <type_traits>

#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/step.h"
#include "backend/cuda/kernels/walk.cuh"
#include "tensor/ops/formulas.h"

namespace eagervm::cuda {

template <class T>
struct Addition {
  using State = T;
  __device__ static T Empty() { return 0; }
  __device__ static T Of(T term) { return term; }
  __device__ static T Total(T state) { return state; }
  __device__ T operator()(T a, T b) const { return a + b; }
};

// Carries each addition's rounding error along (Knuth's two-sum), so that a sum's error does not
// grow with the number of terms that one thread takes.
struct CompensatedAddition {
  struct State {
    double sum;
    double error;
  };

  __device__ static State Empty() { return {0, 0}; }
  __device__ static State Of(double term) { return {term, 0}; }
  // An infinite sum makes the error a NaN.
  __device__ static double Total(State state) {
    return std::isfinite(state.error) ? state.sum + state.error : state.sum;
  }
  __device__ State operator()(State a, State b) const {
    const double sum = a.sum + b.sum;
    const double from_b = sum - a.sum;
    return {sum, (a.error + b.error) + ((a.sum - (sum - from_b)) + (b.sum - from_b))};
  }
};

// For terms of type T. Floats add up as doubles, which have digits to spare.
template <class T>
using AdditionOf = std::conditional_t<std::is_same_v<T, double>, CompensatedAddition,
                                      Addition<formulas::Total<T>>>;

// Each segment is dealt out to `parts` tasks, and a task is for one thread or for one block.
template <class Rule>
struct Pass {
  using Combine = typename Rule::Combine;
  using State = typename Combine::State;

  // The share of one thread among the task's `lanes`.
  __device__ State Gather(int64_t task, int lane, int lanes) const {
    const int64_t output = task % outputs.count;
    const int64_t start = outputs.At(output).of[0];
    State state = Combine::Empty();
    for (int64_t i = task / outputs.count * lanes + lane; i < terms.count; i += parts * lanes) {
      const int64_t offset = start + terms.At(i).of[0];
      state = Combine()(state, from != nullptr ? from[offset] : rule.Load(output, offset, i));
    }
    return state;
  }

  __device__ void Finish(int64_t task, State state) const {
    if (parts == 1) {
      rule.Store(task, state);
    } else {
      to[task % outputs.count * parts + task / outputs.count] = state;
    }
  }

  __device__ void operator()(int64_t task) const { Finish(task, Gather(task, 0, 1)); }

  Rule rule;
  Walk<1> outputs;  // To the start of each segment.
  Walk<1> terms;    // From there.
  int64_t parts = 1;
  State* to = nullptr;          // With several parts: their states, as [output][part].
  const State* from = nullptr;  // In the second pass: the same, which are then the terms.
};

template <class Rule>
__global__ void ReduceByBlocks(Pass<Rule> pass) {
  using BlockReduce = cub::BlockReduce<typename Pass<Rule>::State, kBlockThreads>;
  __shared__ typename BlockReduce::TempStorage storage;
  const auto own = pass.Gather(blockIdx.x, static_cast<int>(threadIdx.x), kBlockThreads);
  const auto all = BlockReduce(storage).Reduce(own, typename Rule::Combine());
  if (threadIdx.x == 0) pass.Finish(blockIdx.x, all);
}

// The threads of a task. Neighbouring threads should read neighbouring elements.
inline int LanesFor(const Walk<1>& outputs, const Walk<1>& terms) {
  const bool across =
      outputs.count >= kManyOutputs && std::abs(outputs.steps[0][0]) < std::abs(terms.steps[0][0]);
  const bool fits_grid = outputs.count <= std::numeric_limits<int>::max();
  return terms.count <= kShortSegment || across || !fits_grid ? 1 : kBlockThreads;
}

template <class Rule>
absl::Status RunPass(cudaStream_t stream, const Pass<Rule>& pass) {
  const int64_t tasks = pass.outputs.count * pass.parts;
  return LanesFor(pass.outputs, pass.terms) == 1
             ? ForEachIndex(stream, tasks, pass)
             : Launch<&ReduceByBlocks<Rule>>(stream, tasks, pass);
}

// How many tasks share each segment. Under 2, there is one pass.
inline int64_t PartsFor(const Walk<1>& outputs, const Walk<1>& terms) {
  if (outputs.count == 0) return 0;
  const int lanes = LanesFor(outputs, terms);
  return std::min(kBusyThreads / lanes / outputs.count, terms.count / lanes / kMinTermsPerThread);
}

inline constexpr size_t kMaxStateBytes = 16;

// What Reduce borrows, whatever its rule.
inline size_t ReduceScratch(const Walk<1>& outputs, const Walk<1>& terms) {
  const int64_t parts = PartsFor(outputs, terms);
  return parts <= 1 ? 0 : ScratchBytes(outputs.count * parts * kMaxStateBytes);
}

template <class Rule>
absl::Status Reduce(Step step, const Rule& rule, const Walk<1>& outputs, const Walk<1>& terms) {
  static_assert(sizeof(typename Pass<Rule>::State) <= kMaxStateBytes);
  if (outputs.count == 0) return absl::OkStatus();
  const int64_t parts = PartsFor(outputs, terms);
  if (parts <= 1) return RunPass(step.stream(), Pass<Rule>{rule, outputs, terms});

  const auto states = step.Scratch<typename Pass<Rule>::State>(outputs.count * parts);
  if (!states.ok()) return states.status();
  const Pass<Rule> first = {rule, outputs, terms, parts, *states};
  if (absl::Status status = RunPass(step.stream(), first); !status.ok()) return status;
  return RunPass(step.stream(), Pass<Rule>{rule, WalkAlong(outputs.count, parts),
                                           WalkAlong(parts, 1), 1, nullptr, *states});
}

}  // namespace eagervm::cuda
