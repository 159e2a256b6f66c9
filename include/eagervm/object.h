// What instructions name as operands. Like std::shared_ptr, each handle is for one thread at a time
// unless all only read it, and different handles of one object need no synchronisation.
#pragma once

#include <absl/functional/any_invocable.h>
#include <eagervm/export.h>

#include <cstdint>
#include <limits>
#include <memory>
#include <utility>

namespace eagervm {
namespace internal {
class Engine;
class Timeline;
}  // namespace internal

// Names an object, or a part of it, without keeping it alive. Using it once the object has been
// dropped is an error at the call.
class ObjectRef {
 public:
  static constexpr uint64_t kEnd = std::numeric_limits<uint64_t>::max();

  constexpr ObjectRef() = default;  // Names no object.

  // The part [begin, end), counted from the start of the whole object in any unit you choose.
  constexpr ObjectRef Range(uint64_t begin, uint64_t end) const {
    ObjectRef part = *this;
    part.begin_ = begin;
    part.end_ = end;
    return part;
  }

  constexpr uint64_t id() const { return id_; }  // The same for all parts of an object.
  constexpr uint64_t range_begin() const { return begin_; }
  constexpr uint64_t range_end() const { return end_; }
  constexpr bool whole() const { return begin_ == 0 && end_ == kEnd; }

  friend constexpr bool operator==(const ObjectRef&, const ObjectRef&) = default;

 private:
  friend class Object;
  constexpr explicit ObjectRef(uint64_t id) : id_(id) {}

  uint64_t id_ = 0;
  uint64_t begin_ = 0;
  uint64_t end_ = kEnd;
};

// Owns an object. Copies share it, and the last one drops it, which never blocks: work that is
// already submitted still runs. May outlive its Vm.
class EAGERVM_API Object {
 public:
  Object() = default;
  Object(const Object& other) noexcept;
  Object(Object&& other) noexcept : engine_(other.engine_), id_(std::exchange(other.id_, 0)) {}
  Object& operator=(Object other) noexcept {
    std::swap(engine_, other.engine_);
    std::swap(id_, other.id_);
    return *this;
  }
  ~Object() {
    if (id_ != 0) Drop();
  }

  void Reset() { *this = Object(); }
  explicit operator bool() const { return id_ != 0; }
  operator ObjectRef() const { return ObjectRef(id_); }

 private:
  friend class Lease;
  friend class Vm;
  Object(internal::Engine* engine, uint64_t id) : engine_(engine), id_(id) {}
  void Drop() noexcept;

  internal::Engine* engine_ = nullptr;  // It lasts until all its objects have been dropped.
  uint64_t id_ = 0;
};

struct ObjectOptions {
  // Runs exactly once, when the object has been dropped and its last use has finished: on the
  // release thread, or after shutdown on the thread that drops it. Never in a forked child.
  absl::AnyInvocable<void()> on_release = nullptr;
  // `on_release` is short and never blocks, so it may instead run wherever a brief step may.
  bool brief = false;
  // Whether Vm::Recover may heal it. Not for an object that stands for a sequence of steps, in
  // which a skipped one is a gap.
  bool recoverable = true;
};

// What a lease may do: the same as the operand lists `reads`, `writes` and `overwrites`.
enum class Access { kRead, kWrite, kOverwrite };

// The host's turn at an object. Later work that conflicts with it waits until it is released, on
// any thread. Keeps the object alive, and may outlive the Vm.
class EAGERVM_API Lease {
 public:
  Lease() = default;
  Lease(Lease&& other) noexcept
      : object_(std::move(other.object_)), hold_(std::exchange(other.hold_, nullptr)) {}
  Lease& operator=(Lease&& other) noexcept {
    if (this != &other) {
      Release();
      object_ = std::move(other.object_);
      hold_ = std::exchange(other.hold_, nullptr);
    }
    return *this;
  }
  ~Lease() { Release(); }

  void Release() noexcept;  // Never blocks, and does nothing the second time.

 private:
  friend class Vm;
  Lease(Object object, internal::Timeline* hold) : object_(std::move(object)), hold_(hold) {}

  Object object_;
  internal::Timeline* hold_ = nullptr;
};

}  // namespace eagervm
