#include "tensor/ops/recording.h"

#include <fmt/format.h>

#include <utility>
#include <vector>

#include "status_macros.h"
#include "tensor/ops/storage.h"

namespace eagervm::internal {
namespace {

thread_local RecordingSink* innermost = nullptr;
thread_local int mutes = 0;
std::atomic<uint64_t> last_id = 0;

}  // namespace

RecordingSink::RecordingSink(Runtime& runtime)
    : CallSink(runtime, /*records=*/true),
      scope_(*runtime.vm),
      outer_(std::exchange(innermost, this)),
      id_(++last_id) {
  ++runtime.recordings_;
}

RecordingSink::~RecordingSink() {
  assert(innermost == this);
  --runtime().recordings_;
  innermost = outer_;
}

RecordingSink* RecordingSink::Of(const Runtime& runtime) {
  RecordingSink* sink = innermost;
  while (sink != nullptr && &sink->runtime() != &runtime) sink = sink->outer_;
  return sink != nullptr && !sink->scope_.paused() ? sink : nullptr;
}

CallSink& Runtime::FindSink() {
  RecordingSink* const recording = RecordingSink::Of(*this);
  return recording != nullptr ? *recording : eager_sink_;
}

absl::Status RecordingSink::Allocate(Tensor& tensor, DeviceState& device, Allocator& allocator,
                                     uint64_t bytes, const Stream& /*stream*/, Timing /*timing*/) {
  // A plan adds the sizes up, which must not overflow.
  if (total_bytes_ >> 62 != 0) return absl::ResourceExhaustedError("the tensors are too large");
  total_bytes_ += bytes;
  auto storage = std::make_shared<Storage>(runtime().shared_from_this(), device, allocator);
  storage->Init<Storage::Placeholder>(nullptr, bytes) = {id_, static_cast<int>(regions_.size()),
                                                         runtime().vm->NewObject()};
  regions_.push_back({&device, &allocator, bytes});
  TensorAccess::StorageOf(tensor) = std::move(storage);
  return absl::OkStatus();
}

absl::Status RecordingSink::RequireEager(std::string_view what, std::string_view why) {
  absl::Status refusal =
      absl::FailedPreconditionError(fmt::format("{} cannot be captured: {}", what, why));
  scope_.NoteRefusal(refusal);
  return refusal;
}

struct ReadObserver::List final : Extension {
  explicit List(Runtime& /*runtime*/) {}

  Mutex mutex;
  std::vector<const ReadObserver*> observers ABSL_GUARDED_BY(mutex);
};

ReadObserver::Mute::Mute() { ++mutes; }
ReadObserver::Mute::~Mute() { --mutes; }

ReadObserver::ReadObserver(Runtime& runtime, Function observer)
    : observer_(std::move(observer)), list_(runtime.Get<List>().value_or(nullptr)) {
  if (list_ == nullptr) return;
  const Lock lock(list_->mutex);
  list_->observers.push_back(this);
}

ReadObserver::~ReadObserver() {
  if (list_ == nullptr) return;
  const Lock lock(list_->mutex);
  std::erase(list_->observers, this);
}

void ReadObserver::Notify(const Tensor& placeholder, Property property) {
  if (mutes != 0 || !placeholder) return;
  Runtime& runtime = StorageOf(placeholder).runtime();
  if (!runtime.has_recordings()) return;
  const std::shared_ptr<List> list = runtime.Get<List>().value_or(nullptr);
  if (list == nullptr) return;
  const Mute mute;  // An observer reads the property too.
  const Lock lock(list->mutex);
  for (const ReadObserver* each : list->observers) each->observer_(placeholder, property);
}

absl::Status CheckReadable(const Tensor& tensor, const char* call) {
  if (!tensor) return tensor.WaitMetadata();
  EAGERVM_TRY(
      StorageOf(tensor).runtime().sink().RequireEager(call, "it reads a value on the host"));
  if (!IsPlaceholder(tensor)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      fmt::format("{}: the tensor is a placeholder from a capture, and has no value", call));
}

}  // namespace eagervm::internal

void eagervm::Tensor::NoteRead(Property property) const {
  internal::ReadObserver::Notify(*this, property);
}
