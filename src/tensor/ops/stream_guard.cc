// Each thread's current streams.
#include <algorithm>
#include <utility>

#include "tensor/ops/runtime.h"

namespace eagervm {
namespace {

thread_local StreamGuard* innermost_guard = nullptr;

}  // namespace

StreamGuard::StreamGuard(Context& context, Stream stream)
    : StreamGuard(*context.runtime_, stream) {}

StreamGuard::StreamGuard(const internal::Runtime& runtime, Stream stream)
    : runtime_(&runtime),
      made_inside_(runtime.vm->InStepOrCallback()),
      stream_(stream),
      outer_(std::exchange(innermost_guard, this)) {}

// A step that borrows its caller's thread must find the same stream as on any other.
bool StreamGuard::AppliesTo(const internal::Runtime& runtime) const {
  return runtime_ == &runtime && (made_inside_ || !runtime.vm->InStepOrCallback());
}

StreamGuard::~StreamGuard() {
  // Guards on the heap need not end in order.
  StreamGuard** link = &innermost_guard;
  while (*link != nullptr && *link != this) link = &(*link)->outer_;
  if (*link != nullptr) *link = outer_;
}

const Stream& internal::Runtime::CurrentStream(const DeviceState& state) const {
  for (const StreamGuard* guard = innermost_guard; guard != nullptr; guard = guard->outer_) {
    if (guard->AppliesTo(*this) && guard->stream_.device() == state.device) return guard->stream_;
  }
  return state.default_stream;
}

absl::InlinedVector<Stream, 2> internal::Runtime::Guards(size_t skip) const {
  absl::InlinedVector<Stream, 2> streams;
  for (const StreamGuard* guard = innermost_guard; guard != nullptr; guard = guard->outer_) {
    if (guard->AppliesTo(*this)) streams.push_back(guard->stream_);
  }
  streams.resize(streams.size() - std::min(skip, streams.size()));
  return streams;
}

}  // namespace eagervm
