#include "vm/api/engine.h"

#include <eagervm/backend.h>
#include <eagervm/capture_scope.h>
#include <fmt/format.h>

#include <set>

#include "vm/threads/simulator.h"
#include "vm/threads/threaded_driver.h"

namespace eagervm::internal {
namespace {

absl::Status ValidateOptions(const VmOptions& options) {
  if (options.rank < 0) {
    return absl::InvalidArgumentError(fmt::format("rank {} is negative", options.rank));
  }
  if (options.max_in_flight < 1 || options.max_in_flight > kMaxInFlight) {
    return absl::InvalidArgumentError(fmt::format("max_in_flight is {}, and must be from 1 to {}",
                                                  options.max_in_flight, kMaxInFlight));
  }
  if (options.watchdog.count() < 0) return absl::InvalidArgumentError("watchdog is negative");
  std::set<std::string_view> types = {"cpu"};
  for (const auto& backend : options.backends) {
    if (backend == nullptr) return absl::InvalidArgumentError("a back end is null");
    if (!types.insert(backend->type().view()).second) {
      return absl::InvalidArgumentError(
          fmt::format("there are two back ends for device type {}", backend->type().view()));
    }
  }
  return absl::OkStatus();
}

}  // namespace

Engine::Engine(VmOptions options, std::unique_ptr<Sink> sink)
    : options_(std::move(options)), sink_(std::move(sink)) {}

std::unique_ptr<Driver> Engine::NewDriver() {
  if (options_.simulation_seed) {
    return std::make_unique<Simulator>(options_, intake_, scheduler_, streams_.builtin());
  }
  return std::make_unique<ThreadedDriver>(options_, intake_, scheduler_, streams_.builtin(),
                                          releases_);
}

absl::StatusOr<std::shared_ptr<Engine>> Engine::Start(VmOptions options,
                                                      std::unique_ptr<Sink> sink) {
  EAGERVM_TRY(ValidateOptions(options));
  RefillMemoryReserve();
  auto engine = std::make_shared<Engine>(std::move(options), std::move(sink));
  engine->queue_context_.waiter = engine->driver_.get();
  engine->queue_context_.owner = engine;
  absl::Status status = ReportOutOfMemory([&] {
    EAGERVM_TRY(engine->driver_->Start(engine->releases_, engine->ready_callbacks_));
    return engine->StartWatchdog();
  });
  if (status.ok()) return engine;
  engine->intake_.Enter(Stage::kClosed);
  engine->driver_->Stop([] {});
  return status;
}

absl::Status Engine::CheckUnusualCall(const char* call, int needs) const {
  if (forked()) {
    return absl::FailedPreconditionError(
        "this Vm belongs to the parent process; make a new one after fork");
  }
  if (needs & kNotClosed && intake_.stage() == Stage::kClosed) return ShutDownError();
  if (needs & kNotCaptured && slow_path_users_.load() != 0) {
    EAGERVM_TRY(RefuseIfCapturing(*this, call));
  }
  if ((needs & kOutside) == 0 || role() == Role::kOutside) return absl::OkStatus();
  return absl::FailedPreconditionError(
      fmt::format("{} was called from a step or callback of the same Vm", call));
}

// Errors can hold objects, which hold the engine.
void Engine::FreeResources() {
  const absl::Status failure = outcomes_.Clear();
  if (!WasReported(failure)) WarnIfError(options_, "nothing waited for this failure", failure);
  scheduler_.Clear();
  streams_.Clear();
  sink_->Close();
}

}  // namespace eagervm::internal
