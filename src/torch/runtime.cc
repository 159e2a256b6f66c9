#include "runtime.h"

#include <c10/util/Exception.h>
#include <eagervm/error.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>

#include "../mutex.h"
#include "device.h"
#include "storage.h"

namespace eagervm::pytorch {
namespace {

// The operands of unfinished operators hold at most this much. A lower limit would stop the caller
// within one step of a mid-size model.
constexpr uint32_t kDefaultBudgetMib = 512;

std::atomic<Vm*> started = nullptr;
std::atomic<uint64_t> submitted = 0, recoveries = 0;

internal::Mutex failures_mutex;
std::vector<Failure> unraised ABSL_GUARDED_BY(failures_mutex);

std::optional<uint32_t> NumberFromEnvironment(const char* name) {
  const char* const value = std::getenv(name);
  const std::string_view text = value != nullptr ? value : "";
  if (text.empty()) return std::nullopt;
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  TORCH_CHECK_VALUE(error == std::errc() && end == text.end() && number != 0, name,
                    " must be a whole number from 1 to 4294967295");
  return number;
}

std::optional<uint32_t> SimulationSeed() {
  static const auto seed = NumberFromEnvironment("EAGERVM_TORCH_SIMULATION_SEED");
  return seed;
}

Vm* Start() {
  const uint64_t mib =
      NumberFromEnvironment("EAGERVM_TORCH_BUDGET_MIB").value_or(kDefaultBudgetMib);
  // It is never destroyed, since tensors may be freed until the process ends.
  return started = OpenDevice({.max_bytes_in_flight = mib << 20,
                               .around_block = BlockInPython,
                               .simulation_seed = SimulationSeed()})
                       .release();
}

// Raises if a call itself has failed, rather than reporting an instruction's error.
void CheckCall(const absl::Status& status) {
  if (status.ok() || GetErrorInfo(status) != nullptr) return;
  if (absl::IsCancelled(status)) RaiseInterrupt();
  TORCH_CHECK(!InForkedChild(),
              "evm cannot be used in a process that was forked after its parent had used it. Keep "
              "tensors on the CPU there, or use the 'spawn' start method.");
  TORCH_CHECK(false, "evm: ", std::string(status.message()));
}

const char* FailedOperator(const ErrorInfo& error) {
  return Name((error.cause != nullptr ? *error.cause : error).name).c_str();
}

// An update that was only skipped leaves its tensor usable, unless that was made after the failure.
// On the CPU it would then never have been made, and it may be a result that is half built.
void Recover(const std::vector<Failure>& failures) {
  Vm& vm = GetVm();
  for (const Failure& failure : failures) {
    for (const ObjectRef object : failure.kept) vm.ClearError(object).IgnoreError();  // If dropped.
  }
  MarkLostBuffers([&](ObjectRef object, uint64_t made_after) -> const char* {
    const absl::Status status = vm.WaitValue(object);
    CheckCall(status);
    if (status.ok()) return nullptr;
    const auto error = GetErrorInfo(status);
    const auto cause = std::ranges::find(failures, error->exception, &Failure::exception);
    const bool is_later = cause != failures.end() && made_after >= cause->order;
    return is_later || !error->skipped || error->uninitialized ? FailedOperator(*error) : nullptr;
  });
  ++recoveries;
  CheckCall(vm.Recover());
}

}  // namespace

Vm& GetVm() {
  static Vm* const vm = Start();
  return *vm;
}

bool Started() { return started != nullptr; }

bool InForkedChild() { return Started() && GetVm().InForkedChild(); }

bool Simulated() { return SimulationSeed().has_value(); }

void Shutdown() {
  if (Started() && !InForkedChild()) GetVm().Shutdown(ShutdownMode::kCancel).IgnoreError();
}

uint64_t NextOrder() { return ++submitted; }

uint64_t LastOrder() { return submitted; }

void NoteFailure(Failure failure) {
  const internal::Lock lock(failures_mutex);
  unraised.push_back(std::move(failure));
}

bool HasFailed(uint64_t last_order) {
  const internal::Lock lock(failures_mutex);
  return std::ranges::any_of(unraised, [&](auto& failure) { return failure.order <= last_order; });
}

uint64_t Recoveries() { return recoveries; }

void WaitForAll() {
  if (Started()) CheckCall(GetVm().Synchronize());
}

void Synchronize() {
  WaitForAll();
  internal::UniqueLock lock(failures_mutex);
  const std::vector<Failure> failures = std::exchange(unraised, {});
  lock.unlock();
  if (failures.empty()) return;
  Recover(failures);
  std::rethrow_exception(std::ranges::min_element(failures, {}, &Failure::order)->exception);
}

void Check(const absl::Status& status) {
  if (status.ok()) return;
  CheckCall(status);
  RaiseNoValue(FailedOperator(*GetErrorInfo(status)));
}

void RaiseNoValue(const char* failed_operator) {
  Synchronize();
  Recover({});  // More may have been skipped, if it was another thread that raised the failure.
  TORCH_CHECK(false, "This evm tensor has no value, because ", failed_operator, " failed earlier.");
}

}  // namespace eagervm::pytorch
