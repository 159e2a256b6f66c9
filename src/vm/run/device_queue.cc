#include "vm/run/device_queue.h"

#include <algorithm>
#include <atomic>
#include <utility>

namespace eagervm::internal {
namespace {

thread_local DeviceQueue* launching = nullptr;  // Whose step this thread is running.

// The queue whose launch, not completion, `wait` is for.
DeviceQueue* LaunchedBy(const Point& wait) {
  Queue* queue = QueueOf(wait);
  const bool launch = queue != nullptr && wait.timeline != &queue->finished();
  return launch ? static_cast<DeviceQueue*>(queue) : nullptr;
}

}  // namespace

void DeviceQueue::SetStream(std::unique_ptr<DeviceStream> stream) {
  step_argument_.context.native_stream = stream != nullptr ? stream->native_stream() : nullptr;
  launches_ = 0;
  stream_ = std::move(stream);
}

Point DeviceQueue::WaitFor(uint64_t number, const Queue* waiter) {
  if (number > launched_.count()) {
    {
      const Lock lock(mutex_);
      events_wanted_.insert(number);
      first_wanted_.store(*events_wanted_.begin());
    }
    requests_.Advance();
  }
  const auto* device = dynamic_cast<const DeviceQueue*>(waiter);
  return {device != nullptr && device->backend_ == backend_ ? &launched_ : &finished(), number};
}

int DeviceQueue::Run(int most, bool /*brief_only*/) {
  Deadline linger_until;
  int ran = 0;
  StopAt({});
  while (ran < most) {
    const Point next_request = NextPoint(requests_);
    Entry* entry = ReadyHead();
    // The VM thread asks for an event after entry N before it publishes entry N + 1. So whoever has
    // seen N + 1 also sees the request here, and ends the batch in time.
    if (first_wanted_.load() <= started_) EndBatch();
    if (entry == nullptr) {
      if (!StoppedEmpty() || started_ == launched_.count()) break;
      if (!context_.waiter->Linger({blocker(), next_request}, linger_until)) break;
      StopAt({});
      continue;
    }
    if (started_ == launched_.count()) linger_until = kLaunchLinger;
    const absl::Status outcome = Launch(*entry);
    entry->launched = outcome.ok();
    if (!outcome.ok() && entry->inference != nullptr) entry->inference->Resolve(outcome);
    PopHead(*entry);
    ++ran;
    if (!outcome.ok()) confirm_ = nullptr;
    // A peer may await this launch's confirmation before it makes the call that a later one needs.
    if (confirm_) EndBatch();
  }
  EndBatch();
  return ran;
}

absl::Status DeviceQueue::Launch(Entry& entry) {
  // Later entries rely on these waits, so they are issued even if this one is skipped.
  absl::Status result = WaitOnDevice(entry);
  if (MayBeSkipped(entry)) {
    AwaitEarlier(entry);
    if (absl::Status skip = CheckSkip(entry); !skip.ok()) return skip;
  }
  Message& message = entry.message();
  if (result.ok())
    result = Guarded([&] { return stream_->BeginLaunch(NameAccess::Borrow(message.name)); });
  if (result.ok()) {
    entry.launch = launches_++;
    if (message.flags & Message::kTraced) Guarded([&] { stream_->TimeLaunch(); }).IgnoreError();
    DeviceQueue* const outer = std::exchange(launching, this);
    result = CallStep(message, &step_argument_);
    launching = outer;
    result.Update(Guarded([&] { return stream_->EndLaunch(); }));
  }
  if (result.ok()) return result;  // What it overwrites is healed when it retires.
  AwaitEarlier(entry);
  return outcomes_.Record(TurnOf(entry), result);
}

bool DeviceQueue::MayBeSkipped(Entry& entry) {
  return outcomes_.IsCancelled(entry.order) ||
         (entry.inference != nullptr && !entry.inference->error.ok()) ||
         (outcomes_.poison().any() && !outcomes_.FirstPoisonedInput(TurnOf(entry)).ok());
}

void DeviceQueue::AwaitEarlier(Entry& entry) {
  EndBatch();
  context_.waiter->WaitForAll({{&finished(), started_}});
  for (const Point& wait : entry.waits()) {
    if (DeviceQueue* source = LaunchedBy(wait))
      context_.waiter->WaitForAll({{&source->finished(), wait.number}});
  }
}

absl::Status DeviceQueue::WaitOnDevice(Entry& entry) {
  absl::Status result;
  for (const Point& wait : entry.waits()) {
    DeviceQueue* source = LaunchedBy(wait);
    const auto event = source != nullptr ? source->EventAfter(wait.number) : nullptr;
    if (event != nullptr && !Guarded([&] { return stream_->Wait(*event); }).ok()) {
      result.Update(Guarded([&] { return event->Synchronize(); }));
    }
  }
  return result;
}

std::shared_ptr<DeviceEvent> DeviceQueue::EventAfter(uint64_t number) {
  const Lock lock(mutex_);
  if (finished().count() >= number) return nullptr;
  const auto batch = std::ranges::lower_bound(batches_, number, {}, &Batch::last);
  return batch->event;
}

void DeviceQueue::EndBatch() {
  if (first_wanted_.load() <= started_) {
    const Lock lock(mutex_);
    events_wanted_.erase(events_wanted_.begin(), events_wanted_.upper_bound(started_));
    first_wanted_.store(events_wanted_.empty() ? kNever : *events_wanted_.begin());
  }
  const uint64_t size = started_ - launched_.count();
  if (size == 0) return;
  Batch batch = {started_, nullptr, {}, std::exchange(confirm_, nullptr)};
  batch.error = Guarded([&] {
    auto event = stream_->Record();
    if (!event.ok()) return event.status();
    // Another stream's launcher may hold the event a little longer than this queue holds the
    // stream.
    using Owners = std::pair<std::shared_ptr<DeviceStream>, std::unique_ptr<DeviceEvent>>;
    const auto owners = NewShared<Owners>();
    *owners = {stream_, *std::move(event)};
    batch.event = {owners, owners->second.get()};
    return absl::OkStatus();
  });
  {
    const Lock lock(mutex_);
    batches_.push_back(std::move(batch));
  }
  launched_.Advance(size);
}

bool DeviceQueue::WaitInStep(Point point, Deadline deadline) {
  EndBatch();
  return FifoQueue::WaitInStep(point, deadline);
}

void DeviceQueue::ConfirmLaunch(CollectiveLane::Confirmation confirm) {
  EndBatch();
  confirm_ = std::move(confirm);
}

Point DeviceQueue::RetireBatch() {
  if (!next_launch().Reached()) return next_launch();
  if (!retiring_) {
    mutex_.lock();
    Batch& batch = retiring_.emplace(batches_.front());
    mutex_.unlock();
    if (batch.event != nullptr && !batch.confirm) {
      batch.error = Guarded([&] { return batch.event->Synchronize(); });
    }
  }
  uint64_t retired = 0;
  for (uint64_t left = retiring_->last - finished().count(); left > 0; --left, ++retired) {
    Entry& entry = *retire_head_->Resolve();
    // What the device waited for must count as finished first: waits on this entry stand in for it.
    for (const Point& wait : entry.waits()) {
      DeviceQueue* source = LaunchedBy(wait);
      if (source == nullptr || source->finished().count() >= wait.number) continue;
      finished().Advance(retired);  // It may be waiting for those in turn.
      return {&source->finished(), wait.number};
    }
    Retire(entry, entry.launched ? OutcomeOnDevice(entry, *retiring_) : absl::OkStatus());
    retire_head_ = entry.end();
  }
  finished().Advance(retired);
  const std::optional<Batch> done = std::exchange(retiring_, std::nullopt);
  const Lock lock(mutex_);
  batches_.pop_front();
  return next_launch();
}

absl::Status DeviceQueue::Confirm(Entry& entry, Batch& batch) {
  std::optional<absl::Status> own;
  const auto finish = [&] {
    if (own) return *own;
    if (batch.event != nullptr) batch.error = Guarded([&] { return batch.event->Synchronize(); });
    absl::Status status = batch.error;
    if (status.ok()) status = Guarded([&] { return batch.event->OutcomeOf(entry.launch); });
    if (status.ok()) status = outcomes_.FirstPoisonedInput(TurnOf(entry));
    return own.emplace(status);
  };
  absl::Status result = Guarded([&] { return batch.confirm(finish); });
  result.Update(finish());
  return result;
}

// A failure on the device comes to light only now, after later launches have used the value.
absl::Status DeviceQueue::OutcomeOnDevice(Entry& entry, Batch& batch) {
  absl::Status result = batch.confirm ? Confirm(entry, batch) : batch.error;
  if (result.ok() && !batch.confirm) {
    result = Guarded([&] { return batch.event->OutcomeOf(entry.launch); });
  }
  if (const Tracing* tracing = entry.message().tracing(); tracing != nullptr && batch.error.ok()) {
    std::optional<LaunchTimes> times;
    Guarded([&] { times = batch.event->TimesOf(entry.launch); }).IgnoreError();
    if (times) {
      tracing->Note(&Times::device_start, TicksOf(times->start));
      tracing->Note(&Times::device_end, TicksOf(times->end));
    }
  }
  if (result.ok() && !outcomes_.poison().any()) return result;
  absl::Status outcome = outcomes_.SkipIfPoisoned(TurnOf(entry), /*has_run=*/true);
  if (outcome.ok()) outcome = outcomes_.Record(TurnOf(entry), result);
  if (!outcome.ok() && batch.confirm) outcomes_.VoidCollective(TurnOf(entry), outcome);
  return outcome;
}

const char* DeviceQueue::Activity(uint64_t number) {
  if (number <= launched_.count()) return "is launched, and waits for the device";
  return number == launched_.count() + 1 ? "is being launched" : nullptr;
}

}  // namespace eagervm::internal

absl::Status eagervm::CollectiveLane::ConfirmLaunch(Confirmation confirm) {
  if (internal::launching == nullptr) {
    return absl::FailedPreconditionError("ConfirmLaunch was called outside a step on a device");
  }
  internal::launching->ConfirmLaunch(std::move(confirm));
  return absl::OkStatus();
}
