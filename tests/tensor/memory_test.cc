// The stream-ordered allocator, on the device that the program tests.
#include <atomic>
#include <limits>
#include <new>

#include "lab.h"

namespace eagervm::testing {
namespace {

using enum DType;
constexpr int64_t kKiB = 1 << 10;
constexpr int64_t kMiB = 1 << 20;

// Opens `*gate` once a caller blocks with `*armed` set, which shows that it did block.
VmOptions OpenWhenBlocked(const Gate& gate, std::shared_ptr<std::atomic<bool>> armed) {
  return {.around_block = [gate, armed = std::move(armed)](BlockFn block) {
    if (block(std::chrono::milliseconds(20))) return absl::OkStatus();
    if (armed->exchange(false)) gate.Open();
    return absl::OkStatus();
  }};
}

// Stream `b` is stalled until a caller blocks.
struct Stalled {
  explicit Stalled(MemoryOptions memory)
      : lab({.vm = OpenWhenBlocked(gate, armed), .memory = std::move(memory)}) {
    lab.Stall(lab.b, gate);
  }
  void UseOnB(const Tensor& tensor) const {
    const StreamGuard guard(*lab.context, lab.b);
    ExpectOk(ops::ReluInPlace(tensor));
  }

  Gate gate;
  std::shared_ptr<std::atomic<bool>> armed = std::make_shared<std::atomic<bool>>(true);
  TestedLab lab;
};

// Registers and returns an operator whose output, an i64 for each element, is sized only when it
// runs. Unlike nonzero it needs no scratch memory on any device, so the figures below are exact.
auto AddLateOperator(const Lab& lab) {
  const auto infer = [](const OperatorArgs&, absl::Span<TensorSpec> outputs) {
    outputs[0].dtype = kI64;
    return absl::OkStatus();
  };
  const auto run = [](const KernelArgs& args) { return args.resolve(0, {args.inputs[0].numel()}); };
  ThrowIfError(lab.context->Register({.name = "late",
                                      .inputs = {{"x"}},
                                      .outputs = {{"out"}},
                                      .infer = infer,
                                      .kernels = {{lab.device.type(), {}, run}},
                                      .data_dependent_shape = true}));
  return [&lab](const Tensor& x) {
    const TensorArg inputs[] = {x};
    return lab.context->Call("late", {inputs}).value()[0];
  };
}

TEST_CASE("a block is reused on its own stream at once", "[memory]") {
  const int64_t size = GENERATE(100, 2 * kMiB);
  TestedLab lab;
  lab.Hold(lab.main);
  for (int i = 0; i < 20; ++i) lab.Bytes(size);
  CHECK(lab.stats().system_allocations == 1);
  CHECK(lab.stats().live == 0);
  CHECK(lab.stats().cached == lab.stats().peak);
}

TEST_CASE("a fast producer makes large temporaries", "[memory]") {
  const Stalled stalled({.budget = 256 * kKiB});
  for (int i = 0; i < 50; ++i) stalled.UseOnB(stalled.lab.Bytes(128 * kKiB));
  CHECK_FALSE(stalled.armed->load());
  CHECK(stalled.lab.stats().peak <= (256 + 128) * kKiB);
}

TEST_CASE("allocate on stream A, use on B, free, allocate on A", "[memory]") {
  const int64_t size = GENERATE(64, kMiB);
  TestedLab lab;
  const Gate gate = lab.Hold(lab.b);
  Tensor sum;
  {
    const Tensor x = lab.Bytes(size, 1);
    const StreamGuard guard(*lab.context, lab.b);
    sum = Get(ops::Sum(x));
  }
  CHECK(lab.stats().pending == static_cast<uint64_t>(size));
  Expect(ops::Max(lab.Bytes(size, 2)), "u8[]", {2});  // It does not wait for B, either.
  gate.Open();
  Expect(sum, "i64[]", {static_cast<double>(size)});
  lab.Sync();
  CHECK(lab.stats().pending == 0);
}

TEST_CASE("a view is used on another stream and its base is dropped", "[memory]") {
  TestedLab lab;
  Tensor view = Get(lab.Bytes(64, 3).Slice(0, 8, 10));
  CHECK(lab.stats().live == 64);
  const Gate gate = lab.Hold(lab.b);
  Tensor copy;
  {
    const StreamGuard guard(*lab.context, lab.b);
    copy = Get(ops::Clone(view));
  }
  view = {};
  ExpectOk(lab.vm.Wait(lab.Bytes(64, 9).object()));
  gate.Open();
  Expect(copy, "u8[2]", {3, 3});
}

TEST_CASE("at capacity, while a pending free would fit", "[memory]") {
  const Stalled stalled({.capacity = 64 * kKiB});
  const Lab& lab = stalled.lab;
  stalled.UseOnB(lab.Bytes(32 * kKiB));
  lab.Bytes(16 * kKiB);  // Cached, at a size that is of no use.
  const Tensor all = lab.Bytes(64 * kKiB, 1);
  CHECK_FALSE(stalled.armed->load());
  CHECK(lab.stats().peak == 64 * kKiB);
  CHECK(all.Read<uint8_t>()->back() == 1);
}

TEST_CASE("the only free that would fit comes after the allocating instruction", "[memory]") {
  TestedLab lab({.memory = {.capacity = 8 * kKiB}});
  const auto late = AddLateOperator(lab);
  Tensor hog = lab.Bytes(6 * kKiB);
  const absl::Status refused = ops::Clone(hog).status();
  ExpectCode(refused, Code::kResourceExhausted);
  ExpectContains(std::string(refused.message()), "6144 bytes were asked for, with 6144 live");

  const Tensor ones = lab.Bytes(512, 1);
  const Gate gate = lab.Hold(lab.main);
  const Tensor found = late(ones);  // 4 KiB, known only when it runs.
  hog = {};
  gate.Open();
  ExpectCode(lab.vm.Synchronize(), Code::kResourceExhausted);
  ExpectCode(found.WaitMetadata(), Code::kResourceExhausted);
  CHECK(late(ones).numel() == 512);
}

TEST_CASE("a late allocation is granted before those submitted after it", "[memory]") {
  const Stalled stalled({.capacity = 8 * kKiB});
  const Lab& lab = stalled.lab;
  const Tensor ones = lab.Bytes(512, 1);
  Tensor found;
  {
    const StreamGuard guard(*lab.context, lab.b);
    found = AddLateOperator(lab)(ones);
  }
  ExpectCode(ops::Full(*lab.context, {6 * kKiB}, 0, {kU8, lab.device}).status(),
             Code::kResourceExhausted);
  CHECK(found.numel() == 512);
}

TEST_CASE("stream A stalls while B allocates and frees", "[memory]") {
  TestedLab lab;
  lab.Hold(lab.main);
  lab.Bytes(4 * kKiB);
  const StreamGuard guard(*lab.context, lab.b);
  Tensor x = lab.Bytes(4 * kKiB);
  const Tensor one = lab.Bytes(1, 1);
  for (int i = 0; i < 200; ++i) x = Get(ops::Add(x, one));
  CHECK(x.Read<uint8_t>()->front() == 200);
  CHECK(lab.stats().peak == 3 * (4 * kKiB) + 64);
}

TEST_CASE("large blocks are cut, merged and trimmed", "[memory]") {
  const TestedLab lab;
  lab.Bytes(4 * kMiB);
  {
    const Tensor x = lab.Bytes(kMiB, 1), y = lab.Bytes(kMiB + 1, 2), z = lab.Bytes(kMiB, 3);
    CHECK(x.Read<uint8_t>()->back() + y.Read<uint8_t>()->back() + z.Read<uint8_t>()->front() == 6);
  }
  if (!lab.device.is_cpu()) lab.Sync();  // The reads were on a copy stream.
  lab.Bytes(4 * kMiB);
  lab.Bytes(kMiB);
  CHECK(lab.stats().system_allocations == 1);
  CHECK(lab.stats().peak_live == 4 * kMiB);
  ExpectOk(lab.context->TrimMemory(lab.device));
  CHECK(lab.stats().cached + lab.stats().pending == 0);
}

TEST_CASE("the system's refusal trims the cache, and all memory goes back", "[memory]") {
  struct Scarce : MemoryResource {
    void* Allocate(Device, size_t bytes) override {
      if (used + bytes > 3 * kMiB) return nullptr;
      used += bytes;
      return operator new(bytes, std::align_val_t{64});
    }
    void Free(Device, void* memory, size_t bytes) override {
      used -= bytes;
      operator delete(memory, std::align_val_t{64});
    }
    std::atomic<uint64_t> used = 0;
  };
  const auto scarce = std::make_shared<Scarce>();
  Tensor survivor;
  {
    const Lab lab({.memory = {.resource = scarce}});
    lab.Bytes(2 * kMiB);
    lab.Bytes(kMiB);
    lab.Bytes(3 * kMiB);
    ExpectOk(lab.context->TrimMemory());
    lab.Bytes(2 * kMiB + 512 * kKiB);
    CHECK(Get(ops::Nonzero(lab.Bytes(64 * kKiB, 1))).numel() == 64 * kKiB);
    ExpectCode(ops::Full(*lab.context, {kMiB}, 0).status(), Code::kResourceExhausted);
    survivor = lab.Bytes(64);
    lab.Bytes(kMiB);
  }
  CHECK(scarce->used == 64);
  survivor = {};
  CHECK(scarce->used == 0);
}

TEST_CASE("sizes that keep growing do not fill the cache", "[memory]") {
  const TestedLab lab({.memory = {.budget = 4 * kMiB}});
  for (int i = 0; i < 40; ++i) {
    lab.Bytes(kMiB + 4 * kKiB * i);
    lab.Sync();
  }
  CHECK(lab.stats().peak < 8 * kMiB);
}

TEST_CASE("dropped tensors of a data-dependent size count against the budget", "[memory]") {
  const Stalled stalled({.budget = 64 * kKiB});
  const auto late = AddLateOperator(stalled.lab);
  const Tensor ones = stalled.lab.Bytes(4 * kKiB, 1);
  for (int i = 0; i < 20; ++i) {
    const Tensor found = late(ones);
    ExpectOk(found.WaitMetadata());
    stalled.UseOnB(found);
  }
  CHECK_FALSE(stalled.armed->load());
  CHECK(stalled.lab.stats().peak <= 100 * kKiB);
}

TEST_CASE("the block of an interrupted call is not trimmed under earlier work", "[memory]") {
  std::atomic<bool> interrupt = false;
  const auto hook = [&](BlockFn block) {
    const bool done = block(std::chrono::milliseconds(20));
    return done || !interrupt ? absl::OkStatus() : absl::AbortedError("interrupted");
  };
  TestedLab lab({.vm = {.max_in_flight = 4, .around_block = hook}});
  lab.Hold(lab.main);
  lab.Bytes(2 * kMiB);
  lab.Bytes(kMiB);  // Cut from that and merged again, so its object is gone.
  const Gate other = lab.Hold(lab.a);
  interrupt = true;
  ExpectCode(ops::Full(*lab.context, {2 * kMiB}, 0, {kU8, lab.device}).status(), Code::kAborted);
  other.Open();
  ExpectCode(lab.context->TrimMemory(lab.device), Code::kAborted);
  CHECK(lab.stats().cached + lab.stats().pending == 2 * kMiB);
  interrupt = false;
}

TEST_CASE("overflowing and negative sizes are refused", "[memory]") {
  const TestedLab lab;
  constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();
  ExpectRefused(ops::Full(*lab.context, {2, -3}, 0), "f32[2, -3] has a negative size");
  ExpectRefused(ops::Full(*lab.context, {kHuge, kHuge}, 0), "too large");
  ExpectRefused(ops::Full(*lab.context, {0, kHuge, 4}, 0), "too large");
  ExpectRefused(ops::Full(*lab.context, Dims(9, 1), 0), "more than 8 axes");
  ExpectRefused(lab.Bytes(1).Expand({kHuge, 2}), "too large");
  CHECK(lab.stats().peak == 64);
}

TEST_CASE("a block that a pool still uses is not given to its later calls", "[memory]") {
  TestedLab lab;
  const StreamGuard guard(*lab.context, lab.vm.NewPool(lab.device, {.workers = 2}).value());
  const Tensor late = lab.Bytes(kKiB, 1);
  Lease lease = lab.vm.Acquire(late.object(), Access::kWrite).value();
  const Tensor sum = Get(ops::Add(late, lab.Bytes(kKiB, 2)));
  CHECK(lab.stats().pending == kKiB);
  const Tensor other = lab.Bytes(kKiB, 7);
  lease.Release();
  Expect(ops::Sum(sum), "i64[]", {3 * kKiB});
  Expect(ops::Sum(other), "i64[]", {7 * kKiB});
}

TEST_CASE("steps on a pool get their memory in turn at the capacity", "[memory]") {
  TestedLab lab({.memory = {.capacity = 64 * kKiB}});
  const int workers = GENERATE(1, 3);
  const StreamGuard guard(*lab.context, lab.vm.NewPool(lab.device, {.workers = workers}).value());
  const Tensor ones = lab.Bytes(3 * kKiB, 1);
  std::vector<Tensor> sums(20);
  for (Tensor& sum : sums) sum = Get(ops::Sum(Get(ops::Nonzero(ones))));
  for (const Tensor& sum : sums) Expect(sum, "i64[]", {3 * kKiB * (3 * kKiB - 1) / 2.0});
  CHECK(lab.stats().peak <= 64 * kKiB);
}

}  // namespace
}  // namespace eagervm::testing
