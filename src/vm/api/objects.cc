// Making and dropping objects, and release functions.
#include <eagervm/vm.h>

#include "vm/api/send.h"

namespace eagervm {
namespace {

using namespace internal;

// A release may drop more objects. Their releases join the outermost call's list, so that a chain
// of any length needs no recursion.
void ReleaseAfterShutdown(Engine& engine, ReleaseFn release) {
  using Releases = List<std::pair<std::shared_ptr<Engine>, ReleaseFn>>;
  thread_local Releases* outermost = nullptr;
  Releases own;
  (outermost != nullptr ? *outermost : own)
      .emplace_back(engine.shared_from_this(), std::move(release));
  if (outermost != nullptr) return;
  for (outermost = &own; !own.empty(); own.pop_front()) {
    auto& [owner, function] = own.front();
    WarnIfError(owner->options(), "a release function failed", Guarded(function));
  }
  outermost = nullptr;
}

template <class Request>
void PostRelease(Engine& engine, Request& request, uint8_t flags = 0) {
  const bool releases = request.release != nullptr;
  // The intake closes only when every instruction has finished.
  const bool posted = Post(engine.intake(), std::move(request), flags);
  if (!releases) return;
  if (engine.role() == Role::kCallbacks) engine.releases().ExpectAnother();
  if (!posted) {
    // NOLINTNEXTLINE(bugprone-use-after-move): Post leaves it alone in this case.
    ReleaseAfterShutdown(engine, std::move(request.release));
  } else if (engine.intake().stage() != Stage::kOpen && engine.role() != Role::kOutside) {
    engine.intake().NoteLateWork();
  }
}

}  // namespace

Object Vm::NewObject(ObjectOptions options) {
  if (engine_->forked()) return {};
  try {
    if (const uint64_t id = engine_->objects().New(options)) return {engine_.get(), id};
    WarnIfError(engine_->options(), "NewObject",
                absl::ResourceExhaustedError("2^26 objects are in use"));
  } catch (const std::bad_alloc&) {
    WarnIfError(engine_->options(), "NewObject", OutOfMemory());
  }
  return {};
}

Object::Object(const Object& other) noexcept : engine_(other.engine_), id_(other.id_) {
  if (id_ != 0) engine_->objects().AddOwner(id_);
}

void Object::Drop() noexcept {
  ObjectOptions* const options = engine_->forked() ? nullptr : engine_->objects().RemoveOwner(id_);
  if (options == nullptr) return;
  DropObject request = {SlotOf(id_), options->brief, std::move(options->on_release)};
  PostRelease(*engine_, request, Message::kBrief);
  engine_->objects().FinishDrop();
}

void Lease::Release() noexcept {
  Timeline* const hold = std::exchange(hold_, nullptr);
  if (hold != nullptr && !object_.engine_->forked()) {
    if (object_.engine_->recordings().load() != 0) object_.engine_->sink().EndLease(hold);
    object_.engine_->holds().Close(hold);
  }
  object_.Reset();
}

void Vm::ReleaseAfter(const Stream& stream, ReleaseFn release) {
  if (engine_->forked() || !release) return;
  ReleaseAfterStream request = {stream.id_, std::move(release)};
  PostRelease(*engine_, request);
}

void Vm::ReleaseAfter(ObjectRef range, ReleaseFn release, Operands vacated) {
  if (engine_->forked() || !release) return;
  ReleaseAfterRange request = {
      Target(IsGood(*engine_, range) ? range : range.Range(0, 0)), {}, std::move(release)};
  for (const ObjectRef& part : vacated) {
    if (IsGood(*engine_, part)) request.vacated.emplace_back(part);
  }
  PostRelease(*engine_, request);
}

}  // namespace eagervm
