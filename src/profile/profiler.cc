#include "profile/profiler.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>

namespace eagervm::internal {

const char* Profiler::Intern(const char* text) {
  Name& cached = interned_[reinterpret_cast<uintptr_t>(text) % interned_.size()];
  if (cached.c_str() != text && std::strcmp(cached.c_str(), text) != 0) {
    cached = RetryAllocation([&] { return Name::Intern(text); });
  }
  return cached.c_str();
}

void Profiler::InternNames(absl::Span<int64_t> supplement) {
  using Item = SupplementAccess::Item;
  const auto intern = [this](int64_t& word) {
    word = reinterpret_cast<intptr_t>(Intern(reinterpret_cast<const char*>(word)));
  };
  for (; !supplement.empty(); supplement.remove_prefix(3 + (supplement[0] >> 8))) {
    intern(supplement[1]);
    const auto item = static_cast<Item>(supplement[0] & 0xff);
    if (item == Item::kInput || item == Item::kName) intern(supplement[2]);
  }
}

void Profiler::Take(Message& message, const Device& device, bool at_once) {
  Tracing& tracing = *message.tracing();
  // In a run of inline steps each begins where the last has ended, which spares a look at the
  // clock.
  const Event* const last = std::exchange(previous_, nullptr);
  const bool follows = at_once && last != nullptr && last->finished.load() &&
                       last->start == last->dispatch && last->end >= tracing.submit;
  tracing.taken = follows ? last->end : NowInTicks();
  const absl::Span<int64_t> supplement = message.supplement();
  InternNames(supplement);
  const size_t name_words = message.extras()->name_words;
  const size_t size = sizeof(Event) + 8 * (message.num_operands + 2 * message.num_ranges +
                                           supplement.size() + name_words);
  message.ForEachOperand([this](Operand operand) {
    if (operand.initializes() && !operand.reads() && operand.part == nullptr) {
      NoteNewObject(operand.slot());
    }
  });
  for (size_t i = 0; i < kNumSlots; ++i) {
    void* const room = attached_[i] != nullptr ? attached_[i]->Reserve(size) : nullptr;
    if (room == nullptr) continue;
    auto* event = new (room) Event{{},
                                   static_cast<uint32_t>(size),
                                   name_words == 0 ? Intern(message.name) : nullptr,
                                   Intern(message.file),
                                   &device,
                                   tracing.submit,
                                   tracing.taken,
                                   message.line,
                                   static_cast<uint32_t>(supplement.size()),
                                   message.stream,
                                   message.num_operands,
                                   message.num_ranges,
                                   message.kind,
                                   message.brief() && message.kind == Kind::kInstruction};
    Event::Operand* operand = event->operands();
    for (const uint32_t packed : message.words()) {
      const uint32_t slot = packed & kSlotMask;
      if (slot >= generations_.size()) generations_.resize(slot + 1);
      *operand++ = {packed, generations_[slot]};
    }
    if (message.num_ranges != 0) {
      std::memcpy(event->ranges(), message.ranges(), message.num_ranges * sizeof(Range));
    }
    std::ranges::copy(supplement, event->supplement());
    if (name_words != 0) {
      event->name = std::strcpy(reinterpret_cast<char*>(event->supplement() + supplement.size()),
                                message.name);
    }
    attached_[i]->Commit(size);
    previous_ = event;
    tracing.recordings[i] = event;
  }
}

absl::Status Profiler::Start(Engine& engine, Slot slot, std::shared_ptr<Recorder> recorder,
                             absl::AnyInvocable<void()> on_close) {
  const Lock lock(mutex_);
  if (running_[slot] != nullptr) {
    return absl::FailedPreconditionError("StartProfiler: the profiler has been started already");
  }
  if (!Post(engine.intake(),
            RunInOrder{[to = &attached_[slot], own = recorder.get()] { *to = own; }})) {
    return ShutDownError();
  }
  running_[slot] = std::move(recorder);
  if (on_close) on_close_ = std::move(on_close);
  ++engine.slow_path_users();
  ++engine.recordings();
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Recorder>> Profiler::Stop(Engine& engine) {
  const auto not_started = [] {
    return absl::FailedPreconditionError("StopProfiler: the profiler has not been started");
  };
  std::shared_ptr<Recorder> recorder;
  {
    const Lock lock(mutex_);
    recorder = running_[kCallers];
    if (recorder == nullptr) return not_started();
    Post(engine.intake(), RunInOrder{[this] { attached_[kCallers] = nullptr; }});
  }
  // The steps that this waits for may still record ranges.
  const auto answer = Ask(engine.intake(), WaitForQueues{});
  EAGERVM_TRY(answer != nullptr ? engine.blocker().AwaitAnswer(*answer, {})
                                : engine.shutdown().Await());
  const Lock lock(mutex_);
  if (running_[kCallers] != recorder) return not_started();  // Another thread was first.
  --engine.slow_path_users();
  if (--engine.recordings() == 0) leases_.clear();
  return std::move(running_[kCallers]);
}

void Profiler::Close() {
  mutex_.lock();
  running_[kEnvironments].reset();
  absl::AnyInvocable<void()> on_close = std::exchange(on_close_, nullptr);
  mutex_.unlock();
  if (on_close) on_close();
}

int64_t ThreadNumber() {
  thread_local const int64_t kNumber = gettid();
  return kNumber;
}

// The calls that these three time must not throw, so a record that finds no memory is dropped.

void Profiler::NoteWait(const char* call, Ticks start) try {
  Annotate({call, start, NowInTicks(), ThreadNumber(), {}, trace::Span::Role::kWait});
} catch (const std::bad_alloc&) {
  NoteDropped();
}

void Profiler::BeginLease(const void* lease, const char* name) try {
  const Lock lock(mutex_);
  leases_[lease] = {name, NowInTicks(), 0, ThreadNumber(), {}, trace::Span::Role::kLease};
} catch (const std::bad_alloc&) {
  NoteDropped();
}

void Profiler::EndLease(const void* lease) try {
  mutex_.lock();
  const auto held = leases_.extract(lease);
  mutex_.unlock();
  if (held.empty()) return;
  held.mapped().end = NowInTicks();
  Annotate(held.mapped());
} catch (const std::bad_alloc&) {
  NoteDropped();
}

void Profiler::NoteDropped() {
  const Lock lock(mutex_);
  for (const auto& recorder : running_) {
    if (recorder != nullptr) recorder->NoteDropped();
  }
}

void Profiler::Annotate(const Annotation& annotation) {
  const Lock lock(mutex_);
  for (const auto& recorder : running_) {
    if (recorder != nullptr) recorder->Annotate(annotation);
  }
}

}  // namespace eagervm::internal
