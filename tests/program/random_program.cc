#include "program/random_program.h"

#include <dlpack/dlpack.h>
#include <eagervm/error.h>
#include <eagervm/tensor/dlpack.h>

#include <cstring>
#include <deque>
#include <random>

#include "program/random_function.h"

namespace eagervm::testing {
namespace {

// Another framework's square matrix, perhaps read backwards.
Tensor Import(Context& context, std::shared_ptr<std::vector<float>> values, int64_t side,
              bool backwards) {
  struct Foreign {
    std::shared_ptr<std::vector<float>> values;
    int64_t shape[2];
    int64_t strides[2];
    // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the device is set later.
    DLManagedTensor managed = {};
  };
  float* const first = backwards ? &values->back() : values->data();
  const int64_t step = backwards ? -1 : 1;
  auto* own = new Foreign{std::move(values), {side, side}, {step * side, step}};
  own->managed = {{first, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, own->shape, own->strides, 0},
                  own,
                  [](DLManagedTensor* self) { delete static_cast<Foreign*>(self->manager_ctx); }};
  return FromDLPack(context, &own->managed).value();
}

struct Observation {
  std::string what;  // With the layout and the device.
  Tensor value;
};

// One of the two histories. They draw the same numbers, and never wait.
class History {
 public:
  History(Context& context, unsigned seed, const RandomProgramOptions& options,
          const std::vector<Stream>& streams)
      : seed_(seed),
        options_(options),
        random_(~seed),
        around_{context, options.devices,
                streams, options.collectives && options.devices.size() > 1,
                {},      {Generator(seed), Generator(seed + 1)},
                nullptr} {
    around_.failures = options.failures != nullptr;
    const Device first = options.devices.front();
    for (const Device device : {options.devices.back(), first, first})
      bases_.push_back(context.FromHost<float>(Numbers(), {side_, side_}, device).value());
    if (first == Device::Cpu() && seed % 2 == 0) {
      const auto values = std::make_shared<std::vector<float>>(Numbers());
      for (const bool backwards : {false, true})
        bases_.push_back(Import(context, values, side_, backwards));
    }
    while (around_.parameters.size() < 2) around_.parameters.push_back(Window(kLeastSide));
  }

  void Play(bool captured);

  std::vector<Observation> observations;
  std::string text;

 private:
  int64_t Below(size_t end) { return static_cast<int64_t>(random_() % end); }
  std::vector<float> Numbers() {
    std::vector<float> numbers(side_ * side_);
    for (float& number : numbers) number = static_cast<float>(Below(2001) - 1000) / 999;
    return numbers;
  }
  Tensor Window(int64_t side, bool last = false);
  std::vector<Tensor> Inputs();
  void Observe(const std::string& name, const Tensor& tensor, bool copy) {
    observations.push_back({name + ", " + ToString(tensor.shape()) + " with strides " +
                                ToString(tensor.strides()) + " on " + tensor.device().ToString(),
                            copy ? ops::Clone(tensor).value() : tensor});
  }

  const unsigned seed_;
  const RandomProgramOptions& options_;
  const int64_t side_ = 2 * std::max<int64_t>(options_.large_side, 12) + 4;  // Of the bases.
  std::mt19937 random_;
  Surroundings around_;
  std::vector<Tensor> bases_;  // The inputs and parameters are views of these.
};

Tensor History::Window(int64_t side, bool last) {
  Tensor tensor = bases_[last ? 0 : 1 + Below(bases_.size() - 1)];
  if (Below(3) == 0) tensor = tensor.Transpose().value();
  for (const int axis : {0, 1}) {
    const int64_t step = 1 + Below(4) / 3;
    const int64_t begin = Below(3) == 0 ? side_ - side * step : Below(3);
    tensor = tensor.Slice(axis, begin, begin + side * step, step).value();
  }
  return tensor;
}

std::vector<Tensor> History::Inputs() {
  const int64_t side = Below(3) == 0 ? options_.large_side : kLeastSide + Below(4);
  std::vector<Tensor> inputs;
  while (inputs.size() < kRandomInputs) {
    const bool last = inputs.size() == kRandomInputs - 1;
    Tensor input = Window(side, last);
    const int64_t choice = Below(6);
    if (choice < 2) input = ops::Clone(input).value();
    if (choice == 2 && last) input = input.Slice(0, 0, 1).value().Expand({side, side}).value();
    inputs.push_back(choice == 2 && !last && !inputs.empty() ? inputs.back() : input);
  }
  return inputs;
}

void History::Play(bool captured) {
  Context& context = around_.context;
  std::vector<Tensor> inputs = Inputs();
  Surroundings inside = around_;
  const auto inner = [&](absl::Span<const Tensor> arguments) {
    return CallRandomFunction(seed_ + 1000, options_.length / 6, inside, arguments);
  };
  const auto outer = [&](absl::Span<const Tensor> arguments) {
    return TensorsOf(CallRandomFunction(seed_, options_.length, around_, arguments));
  };
  around_.inner = inner;
  Program program;
  if (captured) {
    Matrices forms;
    const Program nested = Program::Capture(context, inputs, [&](absl::Span<const Tensor> given) {
                             forms = inner(given);
                             return TensorsOf(forms);
                           }).value();
    around_.inner = [nested, forms](absl::Span<const Tensor> arguments) mutable {
      const Tensors outputs = ops::RunProgram(nested, arguments).value();
      for (size_t i = 0; i < outputs.size(); ++i) forms[i].tensor = outputs[i];
      return forms;
    };
    program = Program::Capture(context, inputs, outer).value();
    text = program.ToString();
  }

  for (int run = 0; run < options_.runs; ++run) {
    const std::string prefix = "run " + std::to_string(run) + ", ";
    std::deque<StreamGuard> guards;
    if (Below(4) == 0) guards.emplace_back(context, around_.streams[Below(around_.streams.size())]);
    if (Below(2) == 0) inputs = Inputs();
    const Tensors outputs =
        captured ? ops::RunProgram(program, inputs, options_.run).value() : outer(inputs);
    guards.emplace_back(context, around_.streams[Below(around_.streams.size())]);
    // This shows in every output that shares the memory, and must not show in the run.
    const Tensor& changed = outputs[Below(outputs.size())];
    if (std::ranges::count(changed.strides(), 0) == 0)
      ThrowIfError(ops::AxpyInPlace(changed, -0.125, changed));
    const Tensor noise =
        ops::Uniform(context, around_.generators[0], {}, {DType::kF32, options_.devices.front()})
            .value();
    ThrowIfError(ops::AddInPlace(inputs[Below(kRandomInputs - 1)], noise));
    for (size_t i = 0; i < outputs.size(); ++i)
      Observe(prefix + "output " + std::to_string(i), outputs[i], Below(2) == 0);
    for (size_t i = 0; i < inputs.size(); ++i)
      Observe(prefix + "input " + std::to_string(i), inputs[i], Below(2) == 0);
    // Or the poison would soon be everywhere.
    for (size_t i = 0; around_.failures && i < bases_.size(); ++i) {
      Observe(prefix + "base " + std::to_string(i), bases_[i], /*copy=*/true);
      if (Below(4) == 0) continue;
      const Tensor fresh = context.FromHost<float>(Numbers(), {side_, side_}).value();
      ThrowIfError(ops::CopyInPlace(bases_[i], fresh));
    }
  }
  for (const Tensor& base : bases_) Observe("a base", base, /*copy=*/false);
}

}  // namespace

std::string CompareRandomProgram(Context& context, unsigned seed,
                                 const RandomProgramOptions& options) {
  std::vector<Stream> streams;
  for (const Device& device : options.devices) {
    for (const int workers : {1, 3}) {
      Vm& vm = context.vm();
      streams.push_back(
          (options.pools ? vm.NewPool(device, {.workers = workers}) : vm.NewStream(device))
              .value());
    }
  }
  std::deque<StreamGuard> guards;
  for (size_t i = 1; options.pools && i < streams.size(); i += 2)
    guards.emplace_back(context, streams[i]);
  History eager(context, seed, options, streams), captured(context, seed, options, streams);
  eager.Play(/*captured=*/false);
  captured.Play(/*captured=*/true);
  const absl::Status status = context.vm().Synchronize();
  if (options.failures == nullptr) ThrowIfError(status);
  for (size_t i = 0; i < eager.observations.size(); ++i) {
    const Observation &expected = eager.observations[i], &actual = captured.observations.at(i);
    if (expected.what != actual.what)
      return expected.what + " became " + actual.what + " in " + captured.text;
    const auto eager_read = expected.value.Read<float>(),
               captured_read = actual.value.Read<float>();
    if (eager_read.status().code() != captured_read.status().code()) {
      return expected.what + " is " + eager_read.status().ToString() + " eagerly, but " +
             captured_read.status().ToString() + " in " + captured.text;
    }
    if (options.failures != nullptr) {
      ++(eager_read.ok() ? options.failures->healthy : options.failures->poisoned);
      if (!eager_read.ok()) continue;
    }
    const std::vector<float>&a = eager_read.value(), &b = captured_read.value();
    if (!a.empty() && std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) != 0)
      return expected.what + " has other bits in " + captured.text;
  }
  return "";
}

}  // namespace eagervm::testing
