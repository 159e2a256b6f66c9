// What the scheduler's tests are made of. Checks are functions, and common steps share a few types,
// because a macro or a lambda for each would double the build time. Only the main thread may check.
#pragma once

#include <eagervm/eagervm.h>

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "support/catch.h"
#include "support/sanitizers.h"

namespace eagervm::testing {

using Code = absl::StatusCode;

// "ok", or the message that the failing step gave.
std::string Why(const absl::Status& status);

// None of these ends the test, which would leave its gates shut and its Vm unable to drain.
void ExpectOk(const absl::Status& status, Site site = Site::Current());
void ExpectCode(const absl::Status& status, Code code, Site site = Site::Current());
void ExpectWhy(const absl::Status& status, std::string_view why, Site site = Site::Current());
void ExpectTimeout(const absl::Status& status, Site site = Site::Current());
void ExpectText(std::string_view text, std::string_view expected, Site site = Site::Current());
void ExpectContains(std::string_view text, std::string_view part, Site site = Site::Current());

// Yields until every other thread of the process is blocked, and no timeout will wake it. By then,
// work that is wrongly free to run has run, however loaded the machine is. Returns a deadline that
// has passed, for a wait that must run out.
Deadline OnceIdle();

// Yields until `condition` holds, for state that nothing announces.
void AwaitTrue(absl::FunctionRef<bool()> condition);

// Holds the threads that call it until it is opened, so it serves as a step or callback. Copies
// share one gate. Thread-safe.
class Gate {
 public:
  Gate();
  void operator()() const;
  void operator()(const absl::Status& /*ignored*/) const { (*this)(); }
  void Open() const;
  void AwaitArrivals(int count = 1) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// The words that steps have noted, in order. Copies share one log. Thread-safe.
class Log {
 public:
  // A step that notes its word, or a callback that notes "word:why" if it receives an error.
  struct Noter;

  Log();
  Noter operator()(std::string word) const;
  void Add(std::string_view word) const;
  void Await(std::string_view word) const;
  std::string text() const;  // Separated by spaces.

 private:
  struct State;
  std::shared_ptr<State> state_;
};

struct Log::Noter {
  void operator()(const absl::Status& status = {}) const;

  Log log;
  std::string word;
};

// A step that fails with DataLoss, once its gate has opened if it has one.
struct Fail {
  absl::Status operator()() const;

  const char* why;
  std::function<void()> gate = nullptr;
};

inline constexpr auto kNothing = [] {};

// A Vm with three host streams and three objects.
struct Rig {
  explicit Rig(VmOptions options = {});
  ~Rig();

  Stream NewStream(Device device = Device::Cpu(), const StreamOptions& options = {}) const;

  template <class Compute>
  void Run(const Stream& stream, const Instruction& instruction, Compute compute,
           Site site = Site::Current()) const {
    ExpectOk(vm->Submit(stream, instruction, std::move(compute), site), site);
  }
  template <class Infer, ComputeStep Compute>
  void Run(const Stream& stream, const Instruction& instruction, Infer infer, Compute compute,
           Site site = Site::Current()) const {
    ExpectOk(vm->Submit(stream, instruction, std::move(infer), std::move(compute), site), site);
  }
  // Submits a step that blocks until the gate is opened, and waits for it to start.
  Gate Hold(const Stream& stream, const Instruction& instruction = {}) const;
  // Returns once the VM thread has taken in all earlier submissions.
  void AwaitIntake() const;
  void Sync(Site site = Site::Current()) const { ExpectOk(vm->Synchronize(), site); }
  void ExpectLog(std::string_view expected, Site site = Site::Current()) const;

  Log log;
  std::unique_ptr<Vm> vm;
  Stream a, b, c, control;
  Object x, y, z;
};

}  // namespace eagervm::testing
