// The sink through which a thread's calls are recorded and not run. The tensors that it makes are
// placeholders, which have a layout and an object but no memory.
#pragma once

#include <eagervm/tensor/ops.h>

#include <functional>

#include "tensor/ops/runtime.h"

namespace eagervm::internal {

using ViewFn = std::function<absl::StatusOr<Tensor>(const Tensor& base)>;

// From its construction to its destruction it is the sink of the thread that made it, except while
// a newer one lives.
class RecordingSink : public CallSink {
 public:
  // The thread's sink, if that records.
  static RecordingSink* Of(const Runtime& runtime);

  explicit RecordingSink(Runtime& runtime);
  ~RecordingSink() override;

  // A view of a placeholder. `make` makes the same view of any other tensor.
  virtual absl::StatusOr<Tensor> View(const Tensor& base, std::string text, ViewFn make) = 0;

  absl::Status Allocate(Tensor& tensor, DeviceState& device, Allocator& allocator, uint64_t bytes,
                        const Stream& stream, Timing timing) final;
  // This fails the whole recording, even if the caller ignores the error.
  absl::Status RequireEager(std::string_view what, std::string_view why) final;

  const absl::Status& first_refusal() const { return scope_.first_refusal(); }
  uint64_t id() const { return id_; }

 protected:
  // A placeholder's storage, as a recording remembers it.
  struct Region {
    DeviceState* device;
    Allocator* allocator;
    uint64_t bytes;
  };
  // By Storage::Placeholder::region.
  const std::vector<Region>& regions() const { return regions_; }

 private:
  friend class EagerScope;

  CaptureScope scope_;
  RecordingSink* const outer_;
  const uint64_t id_;
  std::vector<Region> regions_;
  uint64_t total_bytes_ = 0;
};

// While it lives this thread's calls really run, even during a recording.
class EagerScope {
 public:
  explicit EagerScope(const Runtime& runtime) : paused_(RecordingSink::Of(runtime)) {
    if (paused_ != nullptr) paused_->scope_.set_paused(true);
  }
  EagerScope(const EagerScope&) = delete;
  ~EagerScope() {
    if (paused_ != nullptr) paused_->scope_.set_paused(false);
  }

 private:
  RecordingSink* const paused_;
};

// While it lives, `observer` is told whenever any thread reads a property of one of the runtime's
// placeholders. It is called on one thread at a time.
class ReadObserver {
 public:
  using Function = std::function<void(const Tensor& placeholder, Property property)>;

  // While one lives, this thread's reads are the library's own, which every run makes again.
  class Mute {
   public:
    Mute();
    Mute(const Mute&) = delete;
    ~Mute();
  };

  ReadObserver(Runtime& runtime, Function observer);
  ReadObserver(const ReadObserver&) = delete;
  ~ReadObserver();

  static void Notify(const Tensor& placeholder, Property property);

 private:
  struct List;

  const Function observer_;
  const std::shared_ptr<List> list_;  // Null if the Context has been destroyed.
};

// An error if this thread is capturing, or the tensor is a placeholder.
absl::Status CheckReadable(const Tensor& tensor, const char* call);

}  // namespace eagervm::internal
