// Devices and streams. Both are plain values that any thread may copy and use.
#pragma once

#include <absl/status/statusor.h>
#include <eagervm/export.h>
#include <eagervm/name.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace eagervm {

class EAGERVM_API Device {
 public:
  constexpr Device() = default;  // cpu:0
  // `type` is that of a Backend given to the Vm.
  constexpr Device(Name type, int index) : type_(type), index_(index) {}
  // Any non-negative index is valid; each has workers of its own.
  static constexpr Device Cpu(int index = 0) { return {Name(Name::Lasting{"cpu"}), index}; }
  static constexpr Device Cuda(int index = 0) { return {Name(Name::Lasting{"cuda"}), index}; }
  // Reads what ToString writes. A type alone is its device 0.
  static absl::StatusOr<Device> Parse(std::string_view text);

  constexpr Name type() const { return type_; }
  constexpr int index() const { return index_; }
  constexpr bool is_cpu() const { return type_.view() == "cpu"; }
  std::string ToString() const;  // "cpu:0"

  friend constexpr bool operator==(const Device&, const Device&) = default;

 private:
  Name type_{Name::Lasting{"cpu"}};
  int index_ = 0;
};

// A first-in first-out queue on one device, or a pool, which has no order of its own. It lasts
// until Vm::ReleaseStream, or as long as its Vm.
class Stream {
 public:
  constexpr Stream() = default;  // Names no stream.

  constexpr Device device() const { return device_; }
  // Unique among the Vm's streams that have not been released, and small enough to index a table
  // with.
  constexpr int id() const { return id_; }
  // Whether only their operands order its instructions, as on a pool.
  constexpr bool looks_ahead() const { return looks_ahead_; }
  constexpr bool is_pool() const { return workers_ != 0; }
  constexpr int workers() const { return workers_; }  // Of a pool.
  constexpr explicit operator bool() const { return key_ != 0; }

  friend constexpr bool operator==(const Stream& a, const Stream& b) { return a.key_ == b.key_; }

 private:
  friend class Vm;
  constexpr Stream(Device device, uint32_t key, int id, bool looks_ahead = false, int workers = 0)
      : device_(device),
        key_(key),
        id_(static_cast<uint16_t>(id)),
        workers_(static_cast<uint16_t>(workers)),
        looks_ahead_(looks_ahead) {}

  Device device_;
  uint32_t key_ = 0;  // Unique in the process.
  uint16_t id_ = 0;
  uint16_t workers_ = 0;
  bool looks_ahead_ = false;
};

// A back end's own handle of a stream, or none. A handle whose value is null still names a stream:
// on CUDA it is the default one. Only `nullptr` itself means none.
class NativeStream {
 public:
  constexpr NativeStream(std::nullptr_t /*none*/ = nullptr) {}
  constexpr NativeStream(void* handle) : handle_(handle), has_value_(true) {}

  constexpr bool has_value() const { return has_value_; }
  constexpr operator void*() const { return handle_; }
  template <class T>
  explicit operator T*() const {
    return static_cast<T*>(handle_);
  }

 private:
  void* handle_ = nullptr;
  bool has_value_ = false;
};

struct StreamOptions {
  // Every step, brief or not, runs on one thread that serves this stream alone.
  bool dedicated_thread = false;
  // An existing stream for the back end to adopt. It stays the caller's, and must outlive this one.
  NativeStream native_stream = nullptr;
  // For a cpu stream, up to 63. While its first instruction must wait, it runs any of this many
  // after it that need not. Its steps still run one at a time, but only their operands order them.
  int look_ahead = 0;
};

struct PoolOptions {
  // How many steps may run at once, up to 1,024, beside those that are brief or on a caller; on
  // another device than the CPU, how many of its streams the pool has. 0 is as many as the cores
  // that the process may use, or 4 streams.
  int workers = 0;
  // A caller that is blocked in a wait may run the steps that it waits for, in a worker's place,
  // whenever it could run brief ones.
  bool callers_help = true;
  // A worker that would share its core with another step of the pool is moved to a free one, and
  // is not bound there. Turn this off where a sandbox forbids sched_setaffinity.
  bool keep_apart = true;
};

}  // namespace eagervm
