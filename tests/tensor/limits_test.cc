// The allocator's limits with several threads, with callers that may not wait, and with memory that
// is not an operator's ordinary output.
#include <algorithm>
#include <atomic>
#include <functional>
#include <future>
#include <new>
#include <thread>
#include <vector>

#include "lab.h"

namespace eagervm::testing {
namespace {

using enum DType;
constexpr int64_t kKiB = 1 << 10;
constexpr int64_t kMiB = 1 << 20;

// Uses a new tensor on stream `b` and drops it, so that it is pending until `b` gets that far.
void LeavePending(const Lab& lab, int64_t bytes) {
  const Tensor tensor = lab.Bytes(bytes);
  const StreamGuard guard(*lab.context, lab.b);
  ThrowIfError(ops::ReluInPlace(tensor));
}

// Holds stream `b` up by a lease or an open Completion that belongs to the calling thread.
class Holdup {
 public:
  Holdup(const Lab& lab, bool by_lease) : object_(lab.vm.NewObject()) {
    if (by_lease) {
      lease_ = lab.vm.Acquire(object_, Access::kWrite).value();
      ExpectOk(lab.vm.Submit(lab.b, {.reads = {object_}}, kNothing));
      return;
    }
    const auto handed = std::make_shared<std::promise<Completion>>();
    ExpectOk(lab.vm.Submit(lab.b, {},
                           [handed](Completion open) { handed->set_value(std::move(open)); }));
    completion_ = handed->get_future().get();
  }
  void End() {
    lease_.Release();
    completion_.Finish();
  }

 private:
  Object object_;
  Lease lease_;
  Completion completion_;
};

TEST_CASE("the budget does not stop the thread that the work waits for", "[limits]") {
  const Lab lab({.memory = {.budget = 64 * kKiB}});
  Holdup holdup(lab, /*by_lease=*/GENERATE(true, false));
  for (int i = 0; i < 6; ++i) LeavePending(lab, 32 * kKiB);
  CHECK(lab.stats().pending == 6 * 32 * kKiB);
  holdup.End();
  lab.Sync();
  CHECK(lab.stats().pending == 0);
}

TEST_CASE("at capacity, the thread that the work waits for gets its results later", "[limits]") {
  const Lab lab({.memory = {.capacity = 64 * kKiB}});
  Holdup holdup(lab, /*by_lease=*/GENERATE(true, false));
  LeavePending(lab, 48 * kKiB);
  const Tensor ones = lab.Bytes(32 * kKiB, 1);
  holdup.End();
  Expect(ops::Sum(ones), "i64[]", {32 * kKiB});
  CHECK(lab.stats().peak <= 64 * kKiB);
}

TEST_CASE("a lease holder that needs the memory it holds up gets an error", "[limits]") {
  const Lab lab({.memory = {.capacity = 64 * kKiB}});
  Holdup holdup(lab, /*by_lease=*/true);
  LeavePending(lab, 48 * kKiB);
  const absl::Status status = lab.Bytes(32 * kKiB).Read<uint8_t>().status();
  ExpectCode(status, Code::kResourceExhausted);
  ExpectContains(std::string(status.message()), "a lease or an open Completion");
  holdup.End();
  ExpectCode(lab.vm.Synchronize(), Code::kResourceExhausted);
}

TEST_CASE("a lease holder trims what it does not hold up", "[limits]") {
  const Lab lab;
  Holdup holdup(lab, /*by_lease=*/true);
  LeavePending(lab, 4 * kKiB);
  lab.Bytes(8 * kKiB);
  ExpectOk(lab.context->TrimMemory());
  CHECK(lab.stats().cached == 0);
  CHECK(lab.stats().pending == 4 * kKiB);
  holdup.End();
}

TEST_CASE("a callback's calls fit the capacity if they would when run serially", "[limits]") {
  Lab lab({.memory = {.capacity = 64 * kKiB}});
  const Tensor one = lab.Bytes(1, 1);
  const Gate gate = lab.Hold(lab.b);
  LeavePending(lab, 48 * kKiB);
  std::vector<Tensor> sums;
  absl::Status too_large;
  const Log log;
  ExpectOk(lab.vm.OnReady({one.object()}, [&](const absl::Status&) {
    for (const int64_t size : {40 * kKiB, 12 * kKiB, 56 * kKiB}) {
      sums.push_back(Get(ops::Sum(Get(ops::Relu(Get(one.Expand({size})))))));
    }
    const std::vector<uint8_t> twos(20 * kKiB, 2);
    sums.push_back(Get(ops::Sum(Get(lab.context->FromHost<uint8_t>(twos, {20 * kKiB})))));
    too_large = ops::Relu(Get(one.Expand({64 * kKiB}))).status();
    log.Add("called");
  }));
  log.Await("called");
  gate.Open();
  lab.Sync();
  CHECK(sums.at(0).Item<int64_t>().value() == 40 * kKiB);
  CHECK(sums.at(1).Item<int64_t>().value() == 12 * kKiB);
  CHECK(sums.at(2).Item<int64_t>().value() == 56 * kKiB);
  CHECK(sums.at(3).Item<int64_t>().value() == 40 * kKiB);
  ExpectCode(too_large, Code::kResourceExhausted);
  CHECK(lab.stats().peak <= 64 * kKiB);
}

TEST_CASE("threads whose tensors always fit the capacity are never refused", "[limits]") {
  constexpr int kThreads = 4;
  const Lab lab({.memory = {.capacity = 64 * kKiB * 2 * kThreads}});
  std::atomic<int> refused = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int t = 0; t < kThreads; ++t) {
      threads.emplace_back([&, t] {
        for (int i = 0; i < Scaled(500); ++i) {
          const ops::Result x = ops::Full(*lab.context, {(64 - (i + t) % 3 * 16) * kKiB}, 1, {kU8});
          const StreamGuard guard(*lab.context, i % 2 == 0 ? lab.a : lab.main);
          if (!x.ok() || !ops::Add(*x, *x).ok()) ++refused;
        }
      });
    }
  }
  CHECK(refused == 0);
  lab.Sync();
}

TEST_CASE("a large request is not starved by small ones", "[limits]") {
  const Lab lab({.memory = {.capacity = 64 * kKiB}});
  const std::jthread small([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      // This is refused while the large tensor is live.
      const ops::Result x = ops::Full(*lab.context, {4 * kKiB}, 1, {kU8});
      const StreamGuard guard(*lab.context, lab.b);
      if (x.ok()) ops::ReluInPlace(*x).IgnoreError();
    }
  });
  for (int i = 0; i < 20; ++i) ExpectOk(ops::Full(*lab.context, {60 * kKiB}, 1, {kU8}).status());
}

TEST_CASE("many threads keep to one budget", "[limits]") {
  constexpr int kThreads = 16;
  constexpr int64_t kBudget = 64 * kKiB;
  const Lab lab({.memory = {.budget = kBudget}});
  {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int t = 0; t < kThreads; ++t) {
      threads.emplace_back([&] {
        for (int i = 0; i < Scaled(100); ++i) LeavePending(lab, 16 * kKiB);
      });
    }
  }
  lab.Sync();
  // Each thread may have one tensor live, and may have dropped one since it last saw the budget.
  CHECK(lab.stats().peak <= kBudget + 16 * kKiB * 2 * kThreads);
}

TEST_CASE("data-dependent sizes that keep growing do not fill the cache", "[limits]") {
  const Lab lab({.memory = {.budget = 256 * kKiB}});
  const Tensor ones = lab.Bytes(64 * kKiB, 1);
  for (int64_t count = 4 * kKiB; count <= 32 * kKiB; count += kKiB) {
    Get(ops::Nonzero(Get(ones.Slice(0, 0, count))));
    lab.Sync();
  }
  CHECK(lab.stats().peak < kMiB);
}

TEST_CASE("what an idle or released stream has cached reaches the others", "[limits]") {
  const int64_t size = GENERATE(4 * kKiB, 2 * kMiB);
  const Lab lab;
  {
    const StreamGuard guard(*lab.context, lab.a);
    lab.Bytes(size);
  }
  if (GENERATE(false, true)) ExpectOk(lab.vm.ReleaseStream(lab.a));
  const Tensor first = lab.Bytes(size);
  lab.Sync();
  const Tensor second = lab.Bytes(size);
  CHECK(lab.stats().system_allocations == 2);
}

TEST_CASE("threads that reuse each block do not starve one that needs new memory", "[limits]") {
  const Lab lab({.memory = {.budget = 32 * kKiB}});
  std::vector<Tensor> pool(16);
  for (Tensor& tensor : pool) {
    tensor = lab.Bytes(16 * kKiB);
    tensor.object();  // So that its block returns for any stream to use.
  }
  pool.clear();
  const std::jthread reuser([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) LeavePending(lab, 16 * kKiB);
  });
  for (int i = 0; i < 30; ++i) pool.push_back(lab.Bytes(kKiB));
  CHECK(lab.stats().peak <= 16 * 16 * kKiB + 30 * kKiB);
}

TEST_CASE("the copies of asynchronous reads count against the limits", "[limits]") {
  const MemoryOptions memory =
      GENERATE(MemoryOptions{.budget = 64 * kKiB}, MemoryOptions{.capacity = 128 * kKiB});
  const Gate slow_reader;
  const auto open_when_blocked = [slow_reader](BlockFn block) {
    if (!block(std::chrono::milliseconds(2))) slow_reader.Open();
    return absl::OkStatus();
  };
  std::atomic<int> total = 0;
  Lab lab({.vm = {.around_block = open_when_blocked}, .memory = memory});
  lab.gates.push_back(slow_reader);
  const Tensor x = lab.Bytes(32 * kKiB, 1);
  for (int i = 0; i < 40; ++i) {
    ExpectOk(x.ReadAsync([&](const absl::StatusOr<TensorView>& view) {
      slow_reader();
      total += view->As<uint8_t>()[view->numel() - 1];
    }));
  }
  slow_reader.Open();
  lab.Sync();
  CHECK(total == 40);
  CHECK(lab.stats().peak > 32 * kKiB);
  CHECK(lab.stats().peak <= 128 * kKiB);
}

// Counts the elements of `x` by way of 16 KiB of scratch memory.
OperatorDef CountInScratch() {
  const auto infer = [](const OperatorArgs&, absl::Span<TensorSpec> outputs) {
    outputs[0] = {kI64, {}};
    return absl::OkStatus();
  };
  const auto run = [](const KernelArgs& args) {
    std::ranges::fill(args.scratch, std::byte{0});
    std::fill_n(args.scratch.begin(), args.inputs[0].numel(), std::byte{1});
    *args.outputs[0].As<int64_t>() = std::ranges::count(args.scratch, std::byte{1});
    return absl::OkStatus();
  };
  return {.name = "count",
          .inputs = {{"x"}},
          .outputs = {{"out"}},
          .infer = infer,
          .kernels = {{"cpu", {}, run, [](const OperatorArgs&) -> uint64_t { return 16 * kKiB; }}}};
}

TEST_CASE("a kernel's scratch memory counts against the capacity", "[limits]") {
  const Lab lab({.memory = {.capacity = 24 * kKiB}});
  ExpectOk(lab.context->Register(CountInScratch()));
  const Tensor x = lab.Bytes(5, 1);
  Expect(ops::Apply("count", {{x}}), "i64[]", {5});
  Expect(ops::Apply("count", {{Get(ops::Nonzero(x))}}), "i64[]", {5});
  CHECK(lab.stats().peak_live > 16 * kKiB);
  const Tensor hog = lab.Bytes(12 * kKiB);
  ExpectCode(ops::Apply("count", {{x}}).status(), Code::kResourceExhausted);
}

struct Counting : MemoryResource {
  void* Allocate(Device, size_t bytes) override {
    on_allocate();
    used += bytes;
    return operator new(bytes, std::align_val_t{64});
  }
  void Free(Device, void* memory, size_t bytes) override {
    used -= bytes;
    operator delete(memory, std::align_val_t{64});
  }
  std::atomic<uint64_t> used = 0;
  std::function<void()> on_allocate = [] {};
};

TEST_CASE("small tensors share the allocations of a resource, which all go back", "[limits]") {
  const auto resource = std::make_shared<Counting>();
  const Lab lab({.memory = {.resource = resource}});
  std::vector<Tensor> tensors;
  tensors.reserve(1000);
  for (int i = 0; i < 1000; ++i) tensors.push_back(lab.Bytes(1 + i * 37 % 700, i % 251));
  CHECK(lab.stats().system_allocations < 50);
  int wrong = 0;
  for (int i = 0; i < 1000; ++i) {
    wrong += std::ranges::count(tensors[i].Read<uint8_t>().value(), i % 251) != tensors[i].numel();
  }
  CHECK(wrong == 0);
  tensors.clear();
  ExpectOk(lab.context->TrimMemory());
  CHECK(resource->used == 0);
}

TEST_CASE("an allocation goes back though a returning block took its place", "[limits]") {
  const auto resource = std::make_shared<Counting>();
  const Lab lab({.memory = {.resource = resource}});
  std::vector<Tensor> tensors(16);  // The next is the first to be cut from a larger allocation.
  for (Tensor& tensor : tensors) tensor = lab.Bytes(kKiB);
  resource->on_allocate = [&] {
    tensors.back().object();  // So that its block returns for any stream to use.
    tensors.clear();
    AwaitTrue([&] { return lab.stats().pending == 0; });
  };
  lab.Bytes(kKiB);
  CHECK(resource->used > 17 * kKiB);
  ExpectOk(lab.context->TrimMemory());
  CHECK(resource->used == 0);
}

TEST_CASE("an open Completion does not lift the budget while a step runs", "[limits]") {
  Lab lab({.memory = {.budget = 64 * kKiB}});
  Holdup unrelated(lab, /*by_lease=*/false);
  const Gate slow = lab.Hold(lab.a);
  const auto produce = [&] {
    for (int i = 0; i < 20; ++i) {
      const Tensor tensor = lab.Bytes(32 * kKiB);
      const StreamGuard guard(*lab.context, lab.a);
      ThrowIfError(ops::ReluInPlace(tensor));
    }
  };
  const std::jthread first(produce), second(produce);
  AwaitTrue([&] {
    return lab.vm.Explain().find("the budget of the memory on cpu:0") != std::string::npos;
  });
  // This outlasts the time after which a thread that may hold the Completion is let past.
  ExpectTimeout(lab.vm.Synchronize(lab.a, std::chrono::milliseconds(700)));
  CHECK(lab.stats().pending <= 128 * kKiB);
  slow.Open();
  unrelated.End();
}

TEST_CASE("another thread's long lease does not make a call run out of memory", "[limits]") {
  const Lab lab({.memory = {.capacity = 64 * kKiB}});
  Holdup holdup(lab, /*by_lease=*/true);
  LeavePending(lab, 48 * kKiB);
  const Tensor ones = std::async(std::launch::async, [&] { return lab.Bytes(32 * kKiB, 1); }).get();
  // This outlasts the time after which a step gives up for the holder of a lease.
  ExpectTimeout(lab.vm.WaitValue(ones.object(), std::chrono::seconds(4)));
  holdup.End();
  Expect(ops::Sum(ones), "i64[]", {32 * kKiB});
}

}  // namespace
}  // namespace eagervm::testing
