// Programs and global tensors when the heap is full. Each allocation of a call fails in turn.
#include <eagervm/comm.h>
#include <eagervm/program.h>

#include <cstdlib>
#include <new>
#include <utility>

#include "tensor/lab.h"

namespace {

thread_local int allocations_until_failure = 0;  // Zero means that none fails.

}  // namespace

void* operator new(size_t bytes) {
  const bool fails = allocations_until_failure == 1;
  if (allocations_until_failure != 0) --allocations_until_failure;
  void* const memory = fails ? nullptr : std::malloc(bytes != 0 ? bytes : 1);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
// These are not inlined, so that the compiler does not see memory from `new` given to `free`.
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace eagervm::testing {
namespace {

// Repeats `call` until it makes all its allocations, and gives `check` each value that it returns.
template <class Call, class Check>
void FailEachAllocation(Call call, Check check) {
  int refusals = 0;
  for (int nth = 1;; ++nth) {
    CAPTURE(nth);
    allocations_until_failure = nth;
    const auto result = call();
    const bool complete = std::exchange(allocations_until_failure, 0) != 0;
    if (result.ok()) {
      check(*result);
    } else {
      REQUIRE(absl::IsResourceExhausted(result.status()));
      REQUIRE_FALSE(complete);
      ++refusals;
    }
    if (complete) break;
  }
  CHECK(refusals > 0);
}

absl::StatusOr<Tensors> Triple(absl::Span<const Tensor> in) {
  const ops::Result twice = ops::Add(in[0], in[0]);
  if (!twice.ok()) return twice.status();
  const ops::Result thrice = ops::Add(*twice, in[0]);
  if (!thrice.ok()) return thrice.status();
  return Tensors{*thrice};
}

TEST_CASE("capturing, planning and running report a full heap") {
  const Lab lab;
  const Tensor x = lab.Iota({2});
  const auto check = [](const Tensors& outputs) { Expect(outputs[0], "f32[2]", {0, 3}); };
  const auto capture = [&] { return Program::Capture(*lab.context, {&x, 1}, Triple); };
  FailEachAllocation(capture,
                     [&](const Program& program) { check(ops::RunProgram(program, {x}).value()); });
  const Program program = capture().value();
  FailEachAllocation([&] { return program.PlanFor({&x, 1}); },
                     [](const PlanSummary& plan) { CHECK(plan.instructions == 2); });
  FailEachAllocation([&] { return ops::RunProgram(program, {&x, 1}); }, check);
  lab.Sync();
}

TEST_CASE("global tensors report a full heap") {
  const Lab lab;
  const Tensor whole = lab.Iota({4});
  const global::Placement two = {{0, Device::Cpu(0)}, {0, Device::Cpu(1)}};
  const auto split = [&] { return GlobalTensor::FromWhole(whole, two, global::Layout::Split(0)); };
  const GlobalTensor x = split().value();
  FailEachAllocation(split, [](const GlobalTensor& y) { Expect(y.shards()[1], "f32[2]", {2, 3}); });
  const GlobalTensor inputs[] = {x, x};
  FailEachAllocation([&] { return ops::ApplyGlobal("add", inputs); },
                     [](const GlobalTensor& y) { Expect(y.shards()[1], "f32[2]", {4, 6}); });
  lab.Sync();
}

}  // namespace
}  // namespace eagervm::testing
