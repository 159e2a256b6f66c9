// Back-pressure: how a producer gets a place in the intake when the limits are in its way.
//
// Blocked producers stand in a line, and only the first watches for room. If it has waited for
// long, it keeps running producers out until it has its place, so nobody starves.
//
// A lease or an open Completion can hold up the very work that would make room, and its holder may
// be among the blocked. So a producer that sees no progress may get credit, with which it passes
// the limits. docs/model.md has the rules.
#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <list>
#include <string>

#include "vm/base/intake.h"

namespace eagervm::internal {

class Engine;

// What a submission needs room for.
struct Demand {
  const char* name;
  Site site;
  size_t message_size;
  uint32_t count = 1;  // Against max_in_flight.
  uint64_t bytes = 0;  // Against max_bytes_in_flight.
};

// Thread-safe.
class Admission {
 public:
  explicit Admission(Engine& engine) : engine_(engine) {}

  // An outside caller blocks until there is room. On an error nothing has been taken.
  absl::Status Admit(const Demand& demand, Intake::Place& place);

  std::string Explain();  // Who is blocked, or nothing.
  uint64_t blocks() const { return blocks_.load(); }

 private:
  class PlaceInLine;

  absl::Status AdmitFromOutside(const Demand& demand, Intake::Place& place);
  bool TryAdmit(const Demand& demand, Intake::Sender sender, Intake::Place& place);
  bool HasRoom(const Demand& demand, uint32_t share);
  bool SpinForRoom(const Demand& demand);

  Engine& engine_;
  std::atomic<uint64_t> blocks_ = 0;
  std::atomic<bool> anyone_in_line_ = false;  // Written under mutex_.
  Mutex mutex_;
  std::list<PlaceInLine*> line_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace eagervm::internal
