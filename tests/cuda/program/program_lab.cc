#include "program_lab.h"

#include <string>
#include <utility>
#include <vector>

namespace eagervm::testing {

Program ProgramLab::Capture(Inputs examples, const std::function<Tensors(Inputs)>& function) const {
  const absl::StatusOr<Program> program = Program::Capture(
      *context, examples, [&](Inputs in) -> absl::StatusOr<Tensors> { return function(in); });
  ThrowIfError(program.status());
  return *program;
}

Tensors ProgramLab::Run(const Program& program, Inputs inputs, const RunOptions& options) {
  absl::StatusOr<Tensors> outputs = ops::RunProgram(program, inputs, options);
  ThrowIfError(outputs.status());
  return *std::move(outputs);
}

Tensor ProgramLab::Noise(DimSpan shape) {
  return Get(ops::Normal(*context, generator, shape, {kF32, device}));
}

Tensor ProgramLab::In(const Stream& stream, std::string_view name,
                      absl::Span<const TensorArg> inputs) const {
  const StreamGuard guard(*context, stream);
  return Get(ops::Apply(name, {inputs}));
}

void ProgramLab::AddCopy(Name name, std::function<absl::Status(cudaStream_t)> after) const {
  const auto infer = [](const OperatorArgs& args, absl::Span<TensorSpec> outputs) {
    const TensorView& x = args.inputs[0];
    outputs[0] = {x.dtype, Dims(x.shape.begin(), x.shape.end())};
    return absl::OkStatus();
  };
  const auto run = [after = std::move(after)](const KernelArgs& args) {
    const TensorView& x = args.inputs[0];
    cudaStream_t stream = cuda::StreamOf(args.context);
    const absl::Status status =
        cuda::Check(cudaMemcpyAsync(args.outputs[0].data, x.data, x.numel() * SizeOf(x.dtype),
                                    cudaMemcpyDefault, stream),
                    "cudaMemcpyAsync");
    return status.ok() ? after(stream) : status;
  };
  ThrowIfError(context->Register({.name = name,
                                  .inputs = {{"x"}},
                                  .outputs = {{"out"}},
                                  .infer = infer,
                                  .kernels = {{"cuda", {}, run}}}));
}

Tensors ProgramLab::Branches(Inputs in) const {
  Tensor x = in[0];
  for (int round = 0; round < 3; ++round) {
    const Tensor left = In(a, "relu", {In(a, "sub", {x, in[1]})});
    const Tensor right = In(b, "mul", {Get(x.Transpose()), in[1]});
    x = In(main, "add", {left, right});
  }
  return {x, In(b, "clone", {x})};
}

void ExpectSameBits(Inputs actual, Inputs expected, Site site) {
  INFO(site.file << ":" << site.line);
  REQUIRE(actual.size() == expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    INFO("tensor " << i);
    const auto bytes = BytesOf(actual[i]);
    ExpectOk(bytes.status(), site);
    CHECK((bytes == BytesOf(expected[i])));
  }
}

}  // namespace eagervm::testing
