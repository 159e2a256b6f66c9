// The Vm's sink: it passes what the core reports to whichever recorders are running.
#pragma once

#include <absl/status/statusor.h>

#include <array>
#include <map>
#include <memory>

#include "profile/recorder.h"
#include "vm/api/engine.h"

namespace eagervm::internal {

class Profiler final : public Sink {
 public:
  // The recorder that StartProfiler starts, and that of EAGERVM_TRACE.
  enum Slot : uint8_t { kCallers, kEnvironments, kNumSlots };

  static Profiler& Of(Engine& engine) { return static_cast<Profiler&>(engine.sink()); }

  void Take(Message& traced, const Device& device, bool at_once) override;
  void NoteNewObject(uint32_t slot) override {
    if (slot < generations_.size()) ++generations_[slot];
  }
  void Close() override;

  // For any thread.

  void NoteWait(const char* call, Ticks start) override;
  void BeginLease(const void* lease, const char* name) override;
  void EndLease(const void* lease) override;

  // `on_close` is called at shutdown.
  absl::Status Start(Engine& engine, Slot slot, std::shared_ptr<Recorder> recorder,
                     absl::AnyInvocable<void()> on_close = nullptr);
  // Waits for the work that the caller's recorder has taken, and returns that recorder.
  absl::StatusOr<std::shared_ptr<Recorder>> Stop(Engine& engine);
  void Annotate(const Annotation& annotation);

 private:
  // A literal may be unloaded with its library before the recording is read.
  const char* Intern(const char* text);
  void InternNames(absl::Span<int64_t> supplement);
  void NoteDropped();

  // The VM thread's.
  std::array<Recorder*, kNumSlots> attached_ = {};
  const Event* previous_ = nullptr;  // Of the last message, if it found room.
  Vector<uint32_t> generations_;     // By slot, as far as traced messages have named them.
  std::array<Name, 1024> interned_;  // A cache, by the literal's address.

  alignas(kCacheLine) Mutex mutex_;
  std::array<std::shared_ptr<Recorder>, kNumSlots> running_ ABSL_GUARDED_BY(mutex_);
  std::map<const void*, Annotation> leases_ ABSL_GUARDED_BY(mutex_);  // Those that are held.
  absl::AnyInvocable<void()> on_close_ ABSL_GUARDED_BY(mutex_);
};

// The number that the system gives the calling thread.
int64_t ThreadNumber();

// Starts the recording that EAGERVM_TRACE asks for, if any.
absl::Status RecordIfAsked(Engine& engine);

}  // namespace eagervm::internal
