// PyTorch's interfaces for an accelerator: its streams, events and generators.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <future>

#include "device.h"
#include "runtime.h"
#include "storage.h"

namespace eagervm::pytorch {
namespace {

// When the work before an event finished, and the last operator of that work.
struct Outcome {
  std::chrono::steady_clock::time_point time;
  uint64_t last_order = 0;
};
using Event = std::shared_future<Outcome>;

// Operands already order all work, on any streams, and the rest already runs side by side. So a
// stream is only a number, no stream need wait for an event, and the other waits cover all streams.
class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return TheDevice().type(); }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  c10::Device getDevice() const override { return TheDevice(); }
  c10::Device exchangeDevice(c10::Device device) const override {
    return setDevice(device), TheDevice();
  }
  void setDevice(c10::Device device) const override {
    TORCH_CHECK(device.index() <= 0, "There is one evm device, and no ", device);
  }
  void uncheckedSetDevice(c10::Device /*device*/) const noexcept override {}
  void synchronizeDevice(c10::DeviceIndex /*index*/) const override { Synchronize(); }

  c10::Stream getStream(c10::Device /*device*/) const override { return Numbered(current_stream_); }
  c10::Stream getDefaultStream(c10::Device /*device*/) const override { return Numbered(0); }
  c10::Stream getNewStream(c10::Device /*device*/, int /*priority*/) const override {
    return Numbered(++last_stream_);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*urgent*/) const override {
    return getNewStream(device, 0);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return Numbered(std::exchange(current_stream_, stream.id()));
  }
  bool queryStream(const c10::Stream& /*stream*/) const override {
    if (Simulated()) Check(GetVm().RunUntilIdle());
    return GetVm().counters().in_flight == 0;
  }
  void synchronizeStream(const c10::Stream& /*stream*/) const override { Synchronize(); }

  void record(void** event, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {
    std::promise<Outcome> promise;
    Event future = promise.get_future();
    Check(GetVm().SubmitComputeCallback(
        0, [promise = std::move(promise), order = LastOrder()](const absl::Status&) mutable {
          promise.set_value({std::chrono::steady_clock::now(), order});
        }));
    delete static_cast<Event*>(std::exchange(*event, new Event(std::move(future))));
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<Event*>(event);
  }
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  bool queryEvent(void* event) const override {
    return event == nullptr || Reached(event, std::chrono::seconds(0));
  }
  void synchronizeEvent(void* event) const override {
    if (event != nullptr && HasFailed(Await(event).last_order)) Synchronize();
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex /*index*/) const override {
    return std::chrono::duration<double, std::milli>(Await(end).time - Await(start).time).count();
  }

 private:
  static c10::Stream Numbered(c10::StreamId id) {
    return c10::Stream(c10::Stream::UNSAFE, TheDevice(), id);
  }

  static bool Reached(void* event, Deadline deadline) {
    if (Simulated()) Check(GetVm().RunUntilIdle());
    return static_cast<Event*>(event)->wait_until(deadline.when()) == std::future_status::ready;
  }

  static Outcome Await(void* event) {
    if (!Reached(event, std::chrono::seconds(0))) {
      Check(GetVm().Block([&](Deadline until) { return Reached(event, until); }, {}, "an event"));
    }
    return static_cast<Event*>(event)->get();
  }

  static inline thread_local c10::StreamId current_stream_ = 0;
  static inline std::atomic<c10::StreamId> last_stream_ = 0;
};

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return 1; }
  c10::DeviceIndex getCurrentDevice() const override { return 0; }
  at::Device getDeviceFromPtr(void* /*data*/) const override { return TheDevice(); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    ResizeStorage(storage, bytes);
  }

  // Random operators run on the caller, so the CPU's generators serve as they are.
  const at::Generator& getDefaultGenerator(c10::DeviceIndex /*index*/) const override {
    return at::detail::getDefaultCPUGenerator();
  }
  at::Generator getNewGenerator(c10::DeviceIndex /*index*/) const override {
    return at::detail::createCPUGenerator();
  }
};

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);
REGISTER_ALLOCATOR(c10::DeviceType::PrivateUse1, DeviceAllocator())
[[gnu::constructor]] void RegisterHooks() { at::RegisterPrivateUse1HooksInterface(new Hooks); }

}  // namespace
}  // namespace eagervm::pytorch
