// What the Vm's entry points have in common: checking handles, and sending counted work.
#pragma once

#include <fmt/format.h>

#include <string_view>

#include "vm/api/engine.h"

namespace eagervm::internal {

inline Use UseOf(Access access) {
  return access == Access::kRead    ? Use::kRead
         : access == Access::kWrite ? Use::kWrite
                                    : Use::kOverwrite;
}

inline bool IsGood(const Engine& engine, const ObjectRef& object) {
  return engine.objects().IsLive(object.id()) && object.range_begin() <= object.range_end();
}

// The error for a handle that is not good.
inline absl::Status BadObject(ObjectRef object, std::string_view where) {
  if (object.range_begin() > object.range_end()) {
    return absl::InvalidArgumentError(fmt::format("{}: the range [{}, {}) ends before it begins",
                                                  where, object.range_begin(), object.range_end()));
  }
  return absl::InvalidArgumentError(
      fmt::format("{}: {}", where,
                  object.id() == 0 ? "the handle names no object"
                                   : "the object has been dropped, or belongs to another Vm"));
}

// Without a lock or a wait. If it returns false, nothing has happened.
[[gnu::always_inline]] inline bool TrySend(Intake& intake, const Draft& draft, uint32_t count) {
  const Intake::Place place = intake.TryReserve(draft.size(), count);
  if (place.message == nullptr) [[unlikely]] {
    return false;
  }
  draft.WriteTo(*place.message);
  intake.Publish(place);
  return true;
}

// The message counts as `count` instructions, and an outside caller blocks until they have room.
absl::Status Send(Engine& engine, const Draft& draft, uint32_t count = 1);

template <class Request>
absl::Status SendRequest(Engine& engine, const char* call, Request request, uint32_t count = 1,
                         uint8_t flags = 0) {
  return Send(engine,
              {{.ops = &kRequestOps<Request>, .name = call, .kind = Kind::kRequest, .flags = flags},
               &request},
              count);
}

// In serial mode an outside caller waits for what it has just submitted, as `request` says. In a
// simulation it gives the Vm's work a turn.
template <class Request>
[[gnu::noinline]] absl::Status AfterSubmit(Engine& engine, Request request) {
  if (!engine.acts_after_submit() || engine.role() != Role::kOutside) return absl::OkStatus();
  if (!engine.options().serial) return engine.driver().AfterSubmit(), absl::OkStatus();
  const auto answer = Ask(engine.intake(), request);
  return answer != nullptr ? engine.blocker().AwaitAnswer(*answer, {}) : absl::OkStatus();
}

}  // namespace eagervm::internal
