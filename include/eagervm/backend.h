// The interface for a device whose work completes later than its launch. On such a device a compute
// step only enqueues work on StepContext::native_stream, and should not block.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <eagervm/deadline.h>
#include <eagervm/export.h>
#include <eagervm/name.h>
#include <eagervm/stream.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

namespace eagervm {

// When the device ran a launch, by the host's clock.
struct LaunchTimes {
  std::chrono::steady_clock::time_point start;
  std::chrono::steady_clock::time_point end;
};

// A point in a device stream. Destroyed, on any thread, once it has been reached and every Wait on
// it has been issued, and always before its stream.
class EAGERVM_API DeviceEvent {
 public:
  virtual ~DeviceEvent() = default;

  // Blocks, without spinning, until the device has finished or given up all that came before the
  // event. An error fails every instruction launched since the stream's previous event. Must be
  // thread-safe.
  virtual absl::Status Synchronize() = 0;

  // For a device that can tell which instruction failed. Asked once for each launch that succeeded,
  // after Synchronize has. `launch` counts the stream's earlier successful BeginLaunch calls, and
  // wraps.
  virtual absl::Status OutcomeOf(uint32_t /*launch*/) { return absl::OkStatus(); }
  // Asked likewise, for each launch that the stream was told to time.
  virtual std::optional<LaunchTimes> TimesOf(uint32_t /*launch*/) { return std::nullopt; }
};

// Called by one thread at a time, though not always the same one.
class EAGERVM_API DeviceStream {
 public:
  virtual ~DeviceStream() = default;

  virtual void* native_stream() = 0;

  // For a device that is lost at exit, before a global Vm is destroyed. Called once, before the
  // first launch. `drain` waits until what has been submitted to this stream has finished, and
  // consumes no failure. Any thread may call it at any time, even once the Vm has gone.
  virtual void SetDrain(const std::function<void(Deadline)>& /*drain*/) {}

  // Surround each compute step, on its thread. An error fails the instruction. EndLaunch is called
  // whenever BeginLaunch succeeded. The name is valid until then.
  virtual absl::Status BeginLaunch(Name /*instruction*/) { return absl::OkStatus(); }
  virtual absl::Status EndLaunch() { return absl::OkStatus(); }
  // Called between BeginLaunch and the step, if the profiler wants this launch's device time.
  virtual void TimeLaunch() {}

  // Marks all that has been launched so far. An error fails what was launched since the previous
  // event, and may be returned only once the device has stopped using that work's memory.
  virtual absl::StatusOr<std::unique_ptr<DeviceEvent>> Record() = 0;

  // Makes later launches wait, on the device, for an event of another stream of the same Backend.
  // After an error the VM waits for the event on the host instead.
  virtual absl::Status Wait(DeviceEvent& event) = 0;
};

// A family of devices. Must be thread-safe.
class EAGERVM_API Backend {
 public:
  virtual ~Backend() = default;

  virtual Name type() const = 0;  // Device::type() of its devices.
  // The stream is destroyed when it has been released, or the Vm shuts down.
  virtual absl::StatusOr<std::unique_ptr<DeviceStream>> NewStream(int device_index,
                                                                  const StreamOptions& options) = 0;
};

}  // namespace eagervm
