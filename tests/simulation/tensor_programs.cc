#include "simulation/tensor_programs.h"

#include <dlpack/dlpack.h>
#include <eagervm/comm.h>
#include <eagervm/error.h>
#include <eagervm/program.h>
#include <eagervm/tensor/dlpack.h>

#include <array>
#include <bit>
#include <deque>
#include <new>
#include <optional>
#include <random>
#include <set>

#include "program/random_function.h"
#include "simulation/recording.h"

namespace eagervm::testing {
namespace {

using TensorSteps = std::vector<TensorStep>;

constexpr const char* kStepNames[] = {
    "updates of views", "resolved shapes", "failing steps", "functions",          "programs",
    "collectives",      "replacements",    "reads",         "asynchronous reads", "leases",
    "callbacks",        "barriers",        "cancellations", "shutdowns"};
constexpr int kStreamsEach = 6;  // The last three are one that looks ahead, and two pools.
constexpr int64_t kSide = kLeastSide;

// Refuses now and then, once it has a period.
struct FlakyHeap final : MemoryResource {
  void* Allocate(Device /*device*/, size_t bytes) override {
    if (period != 0 && ++calls % period < 3) return nullptr;  // The allocator tries again.
    ++live;
    return operator new(bytes, std::align_val_t{64});
  }
  void Free(Device /*device*/, void* memory, size_t /*bytes*/) override {
    --live;
    operator delete(memory, std::align_val_t{64});
  }

  int period = 0, calls = 0, live = 0;
};

struct Reading {
  size_t step;
  int calls = 0;
  absl::Status status = {};
  std::vector<uint32_t> bits = {};
};

// What the simulated run leaves for the serial one, and for the comparison.
struct Record {
  std::deque<Reading> readings;
  std::set<size_t> refused;  // Steps that an error ended at a call.
  bool cancelled = false;
  uint64_t copies = 0;  // The asynchronous reads that were accepted. Each is an instruction.
};

// One of the two runs. They draw the same numbers.
class Performance {
 public:
  // The serial one is given the steps that were refused in the other.
  Performance(ContextOptions options, Record& record, const std::set<size_t>* refused);

  Vm& vm() { return context_->vm(); }
  void Play(const TensorSteps& steps, Counts& counts);  // Throws an error that has no excuse.

 private:
  int64_t Below(int64_t end) { return static_cast<int64_t>(random_() % end); }
  Tensor Fresh(int place);
  Tensor Window(int place, int64_t side);
  Tensor Source(const Tensor& like);
  void Read(const Tensor& tensor, bool wait);
  void Update(TensorStep::Kind kind);
  void CallFunction(const TensorStep& step);
  void TakeLease();
  void EndLease();
  void Do(const TensorStep& step);
  bool Attempt(const TensorStep& step);

  Record& record_;
  const std::set<size_t>* const refused_;
  const bool serial_ = refused_ != nullptr;
  const bool scarce_;
  const std::vector<Device> devices_ = {Device::Cpu(0), Device::Cpu(1)};
  std::optional<Lease> lease_;
  std::unique_ptr<Context> context_;
  std::vector<Stream> streams_;
  std::minstd_rand random_;
  Tensors pool_, originals_;
  float* leased_data_ = nullptr;  // That of the pool's first, which is never replaced.
  Group group_;
  size_t step_ = 0;
};

Performance::Performance(ContextOptions options, Record& record, const std::set<size_t>* refused)
    : record_(record), refused_(refused), scarce_(options.memory.resource != nullptr) {
  options.vm.logger = SilentLogger();
  options.vm.around_block = [this](BlockFn block) {
    EndLease();
    block({});
    return absl::OkStatus();
  };
  context_ = Context::Create(std::move(options)).value();
  for (int i = 0; i < kStreamsEach; ++i) {
    for (const Device& device : devices_) {
      const StreamOptions kind = {.look_ahead = i == 3 ? 8 : 0};
      streams_.push_back(i == 0 || serial_ ? context_->CurrentStream(device).value()
                         : i > 3 ? vm().NewPool(device, {.workers = i == 4 ? 1 : 3}).value()
                                 : vm().NewStream(device, kind).value());
    }
  }
  for (Tensors* tensors : {&pool_, &originals_}) {
    for (int place = 0; place < kRandomInputs; ++place) tensors->push_back(Fresh(place));
  }
  DLManagedTensor* exported = ToDLPack(pool_[0]).value();
  leased_data_ = static_cast<float*>(exported->dl_tensor.data);
  exported->deleter(exported);
  group_ = Group::Create(*context_, {{0, devices_[0]}, {0, devices_[1]}}).value();
  ThrowIfError(vm().Synchronize());
}

Tensor Performance::Fresh(int place) {
  std::array<float, kSide * kSide> values;
  for (float& value : values) value = static_cast<float>(Below(2001) - 1000) / 999;
  return context_->FromHost<float>(values, {kSide, kSide}, devices_[place == kRandomInputs - 1])
      .value();
}

Tensor Performance::Window(int place, int64_t side) {
  Tensor tensor = Below(3) == 0 ? pool_[place].Transpose().value() : pool_[place];
  for (const int axis : {0, 1}) {
    const int64_t begin = Below(kSide - side + 1);
    tensor = tensor.Slice(axis, begin, begin + side).value();
  }
  return tensor;
}

Tensor Performance::Source(const Tensor& like) {
  const Tensor view = Window(Below(kRandomInputs), like.shape()[0]);
  return view.device() == like.device() ? view : ops::To(view, like.device()).value();
}

void Performance::Read(const Tensor& tensor, bool wait) {
  const auto note = [&reading = record_.readings.emplace_back(Reading{step_})](
                        const absl::Status& status, absl::Span<const float> values) {
    ++reading.calls;
    reading.status = status;
    for (const float value : values) reading.bits.push_back(std::bit_cast<uint32_t>(value));
  };
  if (wait) {
    const auto values = tensor.Read<float>();
    return note(values.status(), values.value_or(std::vector<float>()));
  }
  const absl::Status status = tensor.ReadAsync([note](const absl::StatusOr<TensorView>& view) {
    if (!view.ok()) return note(view.status(), {});
    note(view.status(), {view->As<float>(), static_cast<size_t>(view->numel())});
  });
  record_.copies += status.ok() ? 1 : 0;
  // The copy counts against the capacity. A read that waits needs no such room.
  if (!scarce_ || !absl::IsResourceExhausted(status)) return ThrowIfError(status);
  record_.readings.pop_back();
  Read(tensor, /*wait=*/true);
}

// Only the last call changes the pool, so one that is refused has changed nothing.
void Performance::Update(TensorStep::Kind kind) {
  const int place = static_cast<int>(Below(kRandomInputs));
  const Tensor x = Window(place, 1 + Below(kSide));
  Tensor y = Source(x);
  if (kind == TensorStep::kResolve) {
    if (scarce_) EndLease();  // A step that waits for memory cannot wait for its own caller.
    y = ops::Sum(ops::Nonzero(ops::Less(x, y).value()).value()).value();
    y = ops::Cast(y, DType::kF32).value();
  } else if (kind == TensorStep::kFail) {
    y = ops::Cast(y, DType::kI32).value();
    y = ops::Cast(ops::Div(y, ops::Sub(y, y).value()).value(), DType::kF32).value();
  }
  ThrowIfError(ops::AxpyInPlace(x, kind == TensorStep::kResolve ? 0.001 : -0.5, y));
}

void Performance::CallFunction(const TensorStep& step) {
  Surroundings around = {*context_, devices_, streams_, true, {}, {Generator(step.seed)}, nullptr};
  around.failures = Below(4) == 0;
  const auto function = [&](absl::Span<const Tensor> inputs) {
    return TensorsOf(CallRandomFunction(step.seed, step.length, around, inputs));
  };
  eagervm::Program program;
  if (step.kind == TensorStep::kProgram && !serial_) {
    program = eagervm::Program::Capture(*context_, pool_, function).value();
  }
  Tensors outputs;
  for (int run = 0; run < 2; ++run) {
    outputs = program ? ops::RunProgram(program, pool_).value() : function(pool_);
  }
  for (const Tensor& output : outputs) Read(output, /*wait=*/false);
}

void Performance::TakeLease() {
  EndLease();
  lease_ = vm().Acquire(pool_[0].object(), Access::kWrite).value();
  if (serial_) EndLease();
}

void Performance::EndLease() {
  if (!lease_) return;
  for (float& value : absl::MakeSpan(leased_data_, kSide * kSide)) value = 0.25F - value;
  lease_.reset();
}

void Performance::Do(const TensorStep& step) {
  const StreamGuard first(*context_, streams_[2 * step.stream]);
  const StreamGuard second(*context_, streams_[2 * step.stream + 1]);
  random_.seed(step.seed);
  const int place = static_cast<int>(Below(kRandomInputs));
  switch (step.kind) {
    case TensorStep::kUpdate:
    case TensorStep::kResolve:
    case TensorStep::kFail:
      return Update(step.kind);
    case TensorStep::kFunction:
    case TensorStep::kProgram:
      return CallFunction(step);
    case TensorStep::kCollective: {
      const int64_t side = 1 + Below(kSide);
      const Tensors pieces = {Window(place % 3, side), Window(3, side)};
      return ThrowIfError(ops::AllReduceInPlace(pieces, group_, ReduceType::kAverage));
    }
    case TensorStep::kReplace:
      if (place == 0) return ThrowIfError(ops::CopyInPlace(pool_[0], Fresh(0)));
      pool_[place] = Fresh(place);
      return;
    case TensorStep::kRead:
    case TensorStep::kReadAsync:
      return Read(Window(place, 1 + Below(kSide)), step.kind == TensorStep::kRead);
    case TensorStep::kLease:
      return TakeLease();
    case TensorStep::kCallback: {
      const auto note = [&reading = record_.readings.emplace_back(Reading{step_})](
                            const absl::Status&) { ++reading.calls; };
      return ThrowIfError(place % 2 == 0 ? vm().SubmitInferCallback(0, note)
                                         : vm().SubmitComputeCallback(0, note));
    }
    case TensorStep::kBarrier:
      return ThrowIfError(place % 2 == 0 ? vm().SubmitBarrier() : ops::Barrier(group_));
    case TensorStep::kCancel:
      if (serial_) return;
      record_.cancelled = true;
      return ThrowIfError(vm().CancelPending());
    case TensorStep::kShutdown:
      return;
  }
}

bool Performance::Attempt(const TensorStep& step) {
  if (serial_ && refused_->contains(step_)) return false;
  absl::Status status;
  try {
    Do(step);
    return true;
  } catch (const absl::BadStatusOrAccess& error) {
    status = error.status();
  } catch (const StatusError& error) {
    status = error.status();
  }
  const bool poisoned = step.kind == TensorStep::kLease && GetErrorInfo(status) != nullptr;
  if (serial_ || !(poisoned || (scarce_ && absl::IsResourceExhausted(status)))) {
    throw StatusError(status);
  }
  record_.refused.insert(step_);
  return false;
}

void Performance::Play(const TensorSteps& steps, Counts& counts) {
  ShutdownMode mode = ShutdownMode::kDrain;
  for (; step_ < steps.size(); ++step_) {
    const TensorStep& step = steps[step_];
    if (step.seed % 3 == 0) EndLease();
    if (step.kind == TensorStep::kShutdown) {
      ++counts[kStepNames[step.kind]];
      if (!serial_ && step.seed % 2 == 0) mode = ShutdownMode::kCancel;
      break;
    }
    if (Attempt(step)) {
      ++counts[kStepNames[step.kind]];
    } else if (step.kind == TensorStep::kFunction || step.kind == TensorStep::kProgram) {
      // It may have been refused half way.
      for (size_t i = 0; i < pool_.size(); ++i) {
        ThrowIfError(ops::CopyInPlace(pool_[i], originals_[i]));
      }
    }
  }
  for (const Tensor& tensor : pool_) Read(tensor, /*wait=*/false);
  EndLease();
  record_.cancelled |= mode == ShutdownMode::kCancel;
  ThrowIfError(vm().Shutdown(mode));
  if (!absl::IsFailedPrecondition(ops::ReluInPlace(pool_[0]))) {
    throw StatusError(absl::InternalError("a call was not refused after shutdown"));
  }
}

// Cancellation and a lack of memory may turn a value into their error, but never into another.
std::string Compare(const Record& trial, const Record& serial, bool scarce, Counts& counts) {
  if (trial.readings.size() != serial.readings.size()) return "the runs made different reads";
  for (size_t i = 0; i < trial.readings.size(); ++i) {
    const Reading &actual = trial.readings[i], &expected = serial.readings[i];
    const bool cancelled = trial.cancelled && absl::IsCancelled(actual.status);
    const bool exhausted = scarce && absl::IsResourceExhausted(actual.status);
    counts["values read"] += !actual.bits.empty();
    counts["reads of failures"] += !actual.status.ok() && !cancelled && !exhausted;
    counts["reads of cancelled work"] += cancelled;
    counts["reads of failed allocations"] += exhausted;
    const auto say = [&](const std::string& what) {
      return fmt::format("reading {}, at operation {}: {}", i, actual.step, what);
    };
    if (actual.calls != 1) return say(fmt::format("called {} times", actual.calls));
    if (cancelled || exhausted) continue;
    if (actual.status.code() != expected.status.code()) {
      return say(actual.status.ToString() + ", but serially " + expected.status.ToString());
    }
    if (actual.bits != expected.bits) return say("other bits than serially");
  }
  return "";
}

std::string RunTensors(const TensorSteps& steps, uint64_t seed, uint64_t order, Counts& counts) {
  static const std::vector<OperatorDef> kOperators = BuiltinOperators();
  const auto heap = seed % 4 < 2 ? std::make_shared<FlakyHeap>() : nullptr;
  Record trial, serial;
  for (const char* name : kStepNames) counts[name] += 0;
  try {
    {
      Performance simulated(
          {.vm = {.max_in_flight = seed % 5 == 0 ? 4 : 4096, .simulation_seed = order},
           .memory = {.budget = seed % 3 == 0 ? 256U : 1U << 20,
                      .capacity = seed % 4 == 0 ? 1700 + seed % 11 * 200 : 0,
                      .resource = heap},
           .operators = kOperators},
          trial, nullptr);
      if (seed % 4 == 1) heap->period = 4 + static_cast<int>(seed % 23);
      const bool recorded = seed % 7 != 0;  // As at the core level.
      if (recorded) StartRecording(simulated.vm(), 512 << 10);
      simulated.Play(steps, counts);
      std::string wrong = recorded ? CheckRecording(simulated.vm(), trial.copies, counts) : "";
      if (!wrong.empty()) return wrong;
    }
    if (heap != nullptr && heap->live != 0) return "memory is left after the Context has gone";
    Counts ignored;
    Performance({.vm = {.serial = true, .simulation_seed = 0}, .operators = kOperators}, serial,
                &trial.refused)
        .Play(steps, ignored);
  } catch (const std::exception& error) {
    return error.what();
  }
  counts["calls refused for lack of memory"] += std::ranges::count_if(
      trial.refused, [&](size_t step) { return steps[step].kind != TensorStep::kLease; });
  return Compare(trial, serial, heap != nullptr, counts);
}

TensorSteps RandomTensorSteps(uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  const bool failures = below(2) == 0, cancels = below(3) == 0;
  TensorSteps steps(4 + below(16));
  for (TensorStep& step : steps) {
    auto kind = static_cast<TensorStep::Kind>(below(TensorStep::kShutdown));
    if ((kind == TensorStep::kFail && !failures) || (kind == TensorStep::kCancel && !cancels)) {
      kind = TensorStep::kUpdate;
    }
    step = {kind, static_cast<unsigned>(random()), below(kStreamsEach), 1 + below(4)};
  }
  if (below(3) == 0) steps[below(static_cast<int>(steps.size()))].kind = TensorStep::kShutdown;
  return steps;
}

TensorSteps SimplerSteps(const TensorStep& step) {
  TensorSteps variants;
  if (step.kind == TensorStep::kProgram) variants.emplace_back(step).kind = TensorStep::kFunction;
  if (step.stream != 0) variants.emplace_back(step).stream = 0;
  if (step.length > 1) --variants.emplace_back(step).length;
  return variants;
}

std::string DescribeStep(const TensorStep& step) {
  return fmt::format("{}: seed {}, stream {}, length {}", kStepNames[step.kind], step.seed,
                     step.stream, step.length);
}

}  // namespace

Property<TensorStep> TensorProperty() {
  return {"tensor", RandomTensorSteps, RunTensors, SimplerSteps, DescribeStep};
}

}  // namespace eagervm::testing
