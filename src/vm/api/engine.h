// Owns the parts of one Vm, and puts them together. It outlasts the handles, so that they stay safe
// to use when the Vm has gone. Each part says which threads may use it; all that are handed out
// here are thread-safe.
#pragma once

#include <absl/status/statusor.h>
#include <eagervm/options.h>

#include <atomic>
#include <memory>

#include "vm/api/admission.h"
#include "vm/threads/shutdown.h"

namespace eagervm::internal {

class Engine : public std::enable_shared_from_this<Engine> {
 public:
  // What a call needs of its caller, beside being in the process that made the Vm.
  enum Needs { kNothing = 0, kNotCaptured = 1, kOutside = 2, kNotClosed = 4, kToWait = 7 };

  static absl::StatusOr<std::shared_ptr<Engine>> Start(VmOptions options,
                                                       std::unique_ptr<Sink> sink);
  Engine(VmOptions options, std::unique_ptr<Sink> sink);

  // Every entry point begins with one of these two.
  [[gnu::always_inline]] absl::Status CheckCall(const char* call, int needs) const {
    const bool plain = !forked() && intake_.stage() != Stage::kClosed &&
                       slow_path_users_.load() == 0 &&
                       ((needs & kOutside) == 0 || role() == Role::kOutside);
    return plain ? absl::OkStatus() : CheckUnusualCall(call, needs);
  }
  bool forked() const { return queue_context_.process.forked(); }

  // CaptureScopes and recordings count themselves here, to keep Submit off its short path.
  std::atomic<uint32_t>& slow_path_users() { return slow_path_users_; }
  std::atomic<uint32_t>& recordings() { return recordings_; }
  Ticks SubmitTime() const { return recordings_.load() != 0 ? NowInTicks() : 0; }
  bool acts_after_submit() const { return acts_after_submit_; }  // See AfterSubmit.

  const VmOptions& options() const { return options_; }
  uint32_t key() const { return key_; }  // Unique in the process.
  Role role() const { return RoleIn(options_).role; }
  ObjectTable& objects() { return objects_; }
  const ObjectTable& objects() const { return objects_; }
  StreamTable& streams() { return streams_; }
  Outcomes& outcomes() { return outcomes_; }
  ByteBudget& budget() { return budget_; }
  Holds& holds() { return holds_; }
  JobQueue& releases() { return releases_; }
  Intake& intake() { return intake_; }
  Sink& sink() { return *sink_; }
  Driver& driver() { return *driver_; }
  Blocker& blocker() { return blocker_; }
  Admission& admission() { return admission_; }
  Shutdown& shutdown() { return shutdown_; }

  // inspection.cc
  // It rises with each instruction, and each release that has had to queue.
  uint64_t Finished() { return intake_.Finished() + releases_.progress().count(); }
  bool AnyOpenCompletion() const { return queue_context_.open_completions.load() != 0; }
  Holdups FindHoldups();
  Counters Count();
  std::string Describe();  // See Vm::Explain.

 private:
  absl::Status CheckUnusualCall(const char* call, int needs) const;
  std::unique_ptr<Driver> NewDriver();
  absl::Status StartWatchdog();
  void FreeResources();

  const VmOptions options_;
  const uint32_t key_ = NewKey();
  const bool acts_after_submit_ = options_.serial || options_.simulation_seed.has_value();
  std::atomic<uint32_t> slow_path_users_ = 0;
  std::atomic<uint32_t> recordings_ = 0;
  const std::unique_ptr<Sink> sink_;

  // Each of these uses only those before it.
  ObjectTable objects_;
  ByteBudget budget_{options_.max_bytes_in_flight};
  Outcomes outcomes_;
  Holds holds_;
  JobQueue releases_{"release functions", options_, budget_};
  JobQueue ready_callbacks_{"OnReady callbacks", options_, budget_};
  Intake intake_{options_.max_in_flight, releases_.due(), releases_.finished()};
  QueueContext queue_context_{outcomes_};
  StreamTable streams_{options_, queue_context_};
  // Only the driver runs it. The others send it requests.
  Scheduler scheduler_{intake_,   queue_context_,   objects_, holds_, streams_.builtin(),
                       releases_, ready_callbacks_, *sink_};
  const std::unique_ptr<Driver> driver_ = NewDriver();
  Blocker blocker_{options_, intake_, *driver_};
  Shutdown shutdown_{intake_, outcomes_, *driver_, blocker_, [this] { FreeResources(); }};
  Admission admission_{*this};
};

}  // namespace eagervm::internal
