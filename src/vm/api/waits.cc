// The calls that wait, and the others that take a turn without a stream.
#include <absl/cleanup/cleanup.h>
#include <eagervm/vm.h>
#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "vm/api/send.h"

namespace eagervm {
namespace {

using namespace internal;

[[gnu::always_inline]] inline absl::Status CheckCallOn(const Engine& engine, const char* call,
                                                       int needs, const ObjectRef& object) {
  EAGERVM_TRY(engine.CheckCall(call, needs | Engine::kNotClosed));
  if (IsGood(engine, object)) return absl::OkStatus();
  // What is only captured has no object, and the capture must learn of the call all the same.
  EAGERVM_TRY(engine.CheckCall(call, Engine::kNotCaptured));
  return BadObject(object, call);
}

template <class Request>
absl::Status WaitFor(Engine& engine, const char* call, Request request, Deadline deadline) {
  const WaitTimer timer(engine.sink(), call, engine.SubmitTime());
  return engine.blocker().AskAndWait(request, deadline,
                                     [](Answer& answer) { return answer.TakeError(); });
}

absl::Status SendCallWhenReady(Engine& engine, const char* call, Operands objects,
                               CallWhenReady request) {
  EAGERVM_TRY(engine.CheckCall(call, Engine::kNotClosed | Engine::kNotCaptured));
  if (!request.callback)
    return absl::InvalidArgumentError(fmt::format("{}: the callback is empty", call));
  for (const ObjectRef& object : objects) {
    if (!IsGood(engine, object)) return BadObject(object, call);
    if (const Target target(object); !target.empty()) request.targets.push_back(target);
  }
  return SendRequest(engine, call, std::move(request));
}

}  // namespace

absl::Status Vm::Wait(ObjectRef object, Deadline deadline) {
  EAGERVM_TRY(CheckCallOn(*engine_, "Wait", Engine::kToWait, object));
  return WaitFor(*engine_, "Wait", WaitForObject{Target(object), Use::kWrite}, deadline);
}

absl::Status Vm::WaitValue(ObjectRef object, Deadline deadline) {
  EAGERVM_TRY(CheckCallOn(*engine_, "WaitValue", Engine::kToWait, object));
  return WaitFor(*engine_, "WaitValue", WaitForObject{Target(object), Use::kRead}, deadline);
}

absl::Status Vm::WaitMetadata(ObjectRef object, Deadline deadline) {
  EAGERVM_TRY(CheckCallOn(*engine_, "WaitMetadata", Engine::kToWait, object));
  return WaitFor(*engine_, "WaitMetadata", WaitForMetadata{SlotOf(object.id())}, deadline);
}

absl::Status Vm::Synchronize(Deadline deadline) {
  EAGERVM_TRY(engine_->CheckCall("Synchronize", Engine::kToWait));
  return WaitFor(*engine_, "Synchronize", WaitForAll{.takes_failure = true}, deadline);
}

absl::Status Vm::Synchronize(const Stream& stream, Deadline deadline) {
  EAGERVM_TRY(engine_->CheckCall("Synchronize", Engine::kToWait));
  if (!engine_->streams().IsOpen(stream.id_, stream.key_)) {
    return absl::InvalidArgumentError(
        "Synchronize: the stream is unset, has been released, or belongs to another Vm");
  }
  return WaitFor(*engine_, "StreamSynchronize", WaitForStream{stream.id_, /*takes_failure=*/true},
                 deadline);
}

absl::Status Vm::Recover(Deadline deadline) {
  Engine& engine = *engine_;
  EAGERVM_TRY(engine.CheckCall("Recover", Engine::kToWait));
  const WaitTimer timer(engine.sink(), "Recover", engine.SubmitTime());
  return engine.blocker().AskAndWait(BeginRecovery{}, deadline, [&](Answer& answer) {
    answer.TakeError().IgnoreError();
    // It destroys errors, and so the embedder's tags.
    return Post(engine.intake(), FinishRecovery{answer.order}, Message::kRunsSteps)
               ? absl::OkStatus()
               : ShutDownError();
  });
}

absl::Status Vm::RunOnWorkers(std::function<void()> function, Deadline deadline) {
  EAGERVM_TRY(engine_->CheckCall("RunOnWorkers", Engine::kToWait));
  if (!function) return absl::InvalidArgumentError("RunOnWorkers: the function is empty");
  const auto errand = NewShared<Errand>();
  errand->mutex.lock();
  errand->function.swap(function);
  errand->mutex.unlock();
  engine_->blocker().StopHelping();
  const Point done = {&errand->done, engine_->driver().SendToWorkers(errand)};
  const absl::Status waited = engine_->blocker().Await({done}, deadline);
  const Lock lock(errand->mutex);
  errand->function.swap(function);
  return waited.ok() ? errand->error : waited;
}

absl::StatusOr<bool> Vm::IsReady(ObjectRef object) {
  Engine& engine = *engine_;
  const int needs = engine.role() == Role::kScheduler ? Engine::kOutside : Engine::kNothing;
  EAGERVM_TRY(CheckCallOn(engine, "IsReady", needs, object));
  const WaitForObject request = {Target(object), Use::kWrite};
  if (Answer own; engine.role() == Role::kOutside &&
                  engine.driver().TryAsVmThread(
                      /*runs_user_code=*/false, /*insists=*/false,
                      [&](Scheduler& scheduler) { scheduler.AnswerNow(request, own); })) {
    return std::ranges::all_of(own.waits, &Point::Reached);
  }
  const auto answer = Ask(engine.intake(), request);
  if (answer == nullptr) return ShutDownError();
  if (!engine.driver().SpinFor([&] { return answer->given().Reached(); })) {
    const absl::Status status = engine.blocker().Await({answer->given()}, kAnswerPatience);
    if (absl::IsDeadlineExceeded(status)) return false;
    EAGERVM_TRY(status);
  }
  return std::ranges::all_of(answer->waits, &Point::Reached);
}

absl::StatusOr<Lease> Vm::Acquire(ObjectRef object, Access access, Deadline deadline) {
  Engine& engine = *engine_;
  EAGERVM_TRY(CheckCallOn(engine, "Acquire", Engine::kToWait, object));
  if (engine.intake().stage() != Stage::kOpen) return ShutDownError();
  if (!engine.objects().AddOwnerIfLive(object.id())) return BadObject(object, "Acquire");
  Object owner(engine_.get(), object.id());
  const Target target(object);
  const Use use = UseOf(access);
  std::optional<WaitTimer> timer(std::in_place, engine.sink(), "Acquire", engine.SubmitTime());
  if (engine.holds().abandoned() >= kMaxAbandonedLeases) {
    EAGERVM_TRY(engine.blocker().AskAndWait(WaitForObject{target, use}, deadline,
                                            [](Answer&) { return absl::OkStatus(); }));
  }
  const auto take_over = [&](Answer& answer) -> absl::StatusOr<Lease> {
    if (absl::Status error = answer.TakeError(); !error.ok()) {
      if (access != Access::kOverwrite) return error;
      engine.outcomes().poison().Heal(target.As(use), answer.order);
    }
    if (access == Access::kOverwrite && answer.metadata != nullptr) {
      Post(engine.intake(), ClearMetadataError{target.slot, answer.order});
    }
    engine.holds().GiveToCaller(answer.hold);
    timer.reset();
    const char* const name = use == Use::kRead ? "read lease" : "write lease";
    if (profiling()) engine.sink().BeginLease(answer.hold, name);
    return Lease(std::move(owner), std::exchange(answer.hold, nullptr));
  };
  return engine.blocker().AskAndWait(internal::Acquire{target, use}, deadline, take_over);
}

absl::Status Vm::ClearError(ObjectRef object) {
  EAGERVM_TRY(CheckCallOn(*engine_, "ClearError", Engine::kNotCaptured, object));
  return SendRequest(*engine_, "ClearError", internal::ClearError{Target(object)});
}

absl::Status Vm::OnReady(Operands objects, absl::AnyInvocable<void(absl::Status)> callback,
                         Site site) {
  return SendCallWhenReady(*engine_, "OnReady", objects, {{}, std::move(callback), site, false});
}

absl::Status Vm::ReadWhenReady(ObjectRef object, absl::AnyInvocable<void(absl::Status)> callback,
                               Site site) {
  return SendCallWhenReady(*engine_, "ReadWhenReady", {object},
                           {{}, std::move(callback), site, true});
}

absl::Status Vm::Block(BlockFn block, Deadline deadline, const Label& reason) {
  EAGERVM_TRY(engine_->CheckCall("Block", Engine::kToWait));
  const WaitTimer timer(engine_->sink(), "Block", engine_->SubmitTime());
  if (engine_->driver().runs_by_itself())
    return engine_->blocker().Block(block, deadline, reason.c_str());
  return absl::FailedPreconditionError("a simulation cannot run while its caller is in Block");
}

absl::Status Vm::WaitForRelease(absl::FunctionRef<bool()> retry, Deadline deadline) {
  Engine& engine = *engine_;
  const ThreadRole self = RoleIn(engine.options());
  const bool in_step = self.role == Role::kWorker &&
                       (self.worker->running != nullptr || self.worker->inline_order != 0);
  EAGERVM_TRY(engine.CheckCall("WaitForRelease", in_step ? Engine::kNotClosed : Engine::kToWait));
  if (in_step && retry()) return absl::OkStatus();
  const WaitTimer timer(engine.sink(), "WaitForRelease", engine.SubmitTime());
  ++engine.releases().followers();  // Before the request, so that every later batch sees it.
  const absl::Cleanup leave = [&engine] { --engine.releases().followers(); };
  const auto answer = Ask(engine.intake(), FindReleases{});
  if (answer == nullptr) return ShutDownError();
  EAGERVM_TRY(engine.blocker().AwaitGiven(*answer, deadline));
  // A step waits only for what came before it, which cannot be waiting for the step.
  const uint64_t inline_order = in_step ? self.worker->inline_order : answer->order;
  Claimable* const running = inline_order == 0 ? self.worker->running : nullptr;
  const uint64_t order = running != nullptr ? running->HeadOrder() : inline_order;
  for (JobQueue& releases = engine.releases();;) {
    const Point next = NextPoint(releases.progress());
    const bool more = releases.AnyUnfinishedBefore(order);
    if (retry()) return absl::OkStatus();
    if (!more) return absl::ResourceExhaustedError("no release is left to wait for");
    releases.Hurry();
    const auto wait = [&](Deadline until) {
      return running != nullptr ? running->WaitInStep(next, until)
                                : engine.driver().WaitForAll({next}, until);
    };
    if (!next.Reached())
      EAGERVM_TRY(engine.blocker().Block(wait, deadline, "a release, in WaitForRelease"));
  }
}

absl::Status Vm::RunUntilIdle() {
  EAGERVM_TRY(engine_->CheckCall("RunUntilIdle", Engine::kToWait));
  if (engine_->driver().runs_by_itself()) {
    return absl::FailedPreconditionError("RunUntilIdle needs VmOptions::simulation_seed");
  }
  engine_->driver().RunUntilIdle();
  return absl::OkStatus();
}

}  // namespace eagervm
