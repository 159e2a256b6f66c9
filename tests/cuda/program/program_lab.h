// What the tests of programs on CUDA are made of.
#pragma once

#include <eagervm/cuda/backend.h>
#include <eagervm/program.h>

#include <functional>

#include "cuda/tensor/reading.h"
#include "tensor/lab.h"

namespace eagervm::testing {

using enum DType;
using Inputs = absl::Span<const Tensor>;

inline constexpr RunOptions kAsGraph = {.as_graph = true};

struct ProgramLab : TestedLab {
  // These throw an error, which ends the test.
  Program Capture(Inputs examples, const std::function<Tensors(Inputs)>& function) const;
  static Tensors Run(const Program& program, Inputs inputs, const RunOptions& options = kAsGraph);
  Tensor Noise(DimSpan shape);  // Other numbers each time.
  // Calls an operator of one output.
  Tensor In(const Stream& stream, std::string_view name, absl::Span<const TensorArg> inputs) const;
  // Registers an operator that copies a contiguous tensor, and then calls `after`.
  void AddCopy(Name name, std::function<absl::Status(cudaStream_t)> after) const;

  // Of two squares, in three streams that wait for each other, and with no scratch memory.
  Tensors Branches(Inputs in) const;

  Generator generator{1};
};

void ExpectSameBits(Inputs actual, Inputs expected, Site site = Site::Current());

}  // namespace eagervm::testing
