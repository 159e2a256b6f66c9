#include "support/rig.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <condition_variable>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

namespace eagervm::testing {
namespace {

// How often each other thread has gone to sleep, or nothing if one of them is not idle.
std::optional<std::string> SleepsOfIdleThreads() {
  std::string sleeps;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name, call, argument, timeout;
    std::ifstream(thread.path() / "comm") >> name;
    if (thread.path().filename() == std::to_string(gettid()) || name == "test-watchdog") continue;
    std::ifstream(thread.path() / "syscall") >> call >> argument >> argument >> argument >> timeout;
    if (call == "running" || (call == std::to_string(SYS_futex) && timeout != "0x0")) return {};
    std::ifstream status(thread.path() / "status");
    for (std::string line; std::getline(status, line);) {
      if (line.starts_with("voluntary_ctxt_switches")) sleeps += line;
    }
  }
  return sleeps;
}

}  // namespace

Deadline OnceIdle() {
  // One look is not enough: a thread may wake one that has been looked at, and then sleep.
  std::optional<std::string> before;
  AwaitTrue([&] {
    const std::optional<std::string> now = SleepsOfIdleThreads();
    return std::exchange(before, now) == now && now.has_value();
  });
  return Deadline::Clock::now();
}

std::string Why(const absl::Status& status) {
  const std::string message(status.message());
  return status.ok() ? "ok" : message.substr(0, message.find(';'));
}

void ExpectOk(const absl::Status& status, Site site) { ExpectCode(status, Code::kOk, site); }

void ExpectCode(const absl::Status& status, Code code, Site site) {
  INFO(site.file << ':' << site.line << ": " << std::string(status.message()));
  CHECK(absl::StatusCodeToString(status.code()) == absl::StatusCodeToString(code));
}

void ExpectWhy(const absl::Status& status, std::string_view why, Site site) {
  ExpectText(Why(status), why, site);
}

void ExpectTimeout(const absl::Status& status, Site site) {
  ExpectCode(status, Code::kDeadlineExceeded, site);
}

void ExpectText(std::string_view text, std::string_view expected, Site site) {
  INFO(site.file << ':' << site.line);
  CHECK(std::string(text) == std::string(expected));
}

void ExpectContains(std::string_view text, std::string_view part, Site site) {
  INFO(site.file << ':' << site.line << ": looking for \"" << part << "\" in:\n" << text);
  CHECK(text.find(part) != std::string_view::npos);
}

void AwaitTrue(absl::FunctionRef<bool()> condition) {
  while (!condition()) std::this_thread::yield();
}

struct Gate::State {
  std::mutex mutex;
  std::condition_variable changed;
  bool open = false;
  int arrivals = 0;
};

Gate::Gate() : state_(std::make_shared<State>()) {}

void Gate::operator()() const {
  std::unique_lock lock(state_->mutex);
  ++state_->arrivals;
  state_->changed.notify_all();
  state_->changed.wait(lock, [&] { return state_->open; });
}

void Gate::Open() const {
  const std::lock_guard lock(state_->mutex);
  state_->open = true;
  state_->changed.notify_all();
}

void Gate::AwaitArrivals(int count) const {
  std::unique_lock lock(state_->mutex);
  state_->changed.wait(lock, [&] { return state_->arrivals >= count; });
}

struct Log::State {
  std::mutex mutex;
  std::condition_variable changed;
  std::string words = " ";  // Each has a space on both sides.
};

Log::Log() : state_(std::make_shared<State>()) {}

Log::Noter Log::operator()(std::string word) const { return {*this, std::move(word)}; }

void Log::Add(std::string_view word) const {
  const std::lock_guard lock(state_->mutex);
  state_->words.append(word).push_back(' ');
  state_->changed.notify_all();
}

void Log::Await(std::string_view word) const {
  std::string spaced = " ";
  spaced.append(word).push_back(' ');
  std::unique_lock lock(state_->mutex);
  state_->changed.wait(lock, [&] { return state_->words.find(spaced) != std::string::npos; });
}

std::string Log::text() const {
  const std::lock_guard lock(state_->mutex);
  const std::string& words = state_->words;
  return words.size() == 1 ? "" : words.substr(1, words.size() - 2);
}

void Log::Noter::operator()(const absl::Status& status) const {
  log.Add(status.ok() ? word : word + ':' + Why(status));
}

absl::Status Fail::operator()() const {
  if (gate) gate();
  return absl::DataLossError(why);
}

Rig::Rig(VmOptions options)
    : vm(Vm::Create(std::move(options)).value()),
      a(NewStream()),
      b(NewStream()),
      c(NewStream()),
      control(vm->control_stream()),
      x(vm->NewObject()),
      y(vm->NewObject()),
      z(vm->NewObject()) {}

Rig::~Rig() = default;

Stream Rig::NewStream(Device device, const StreamOptions& options) const {
  return vm->NewStream(device, options).value();
}

Gate Rig::Hold(const Stream& stream, const Instruction& instruction) const {
  Gate gate;
  Run(stream, instruction, gate);
  gate.AwaitArrivals();
  return gate;
}

void Rig::AwaitIntake() const { ExpectOk(vm->Wait(vm->NewObject())); }

void Rig::ExpectLog(std::string_view expected, Site site) const {
  ExpectText(log.text(), expected, site);
}

}  // namespace eagervm::testing
