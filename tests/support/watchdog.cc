#include "support/watchdog.h"

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

#include "support/listener.h"
#include "support/sanitizers.h"

namespace {

// A Meson test that has a long case sets the variable.
std::chrono::seconds Patience() {
  const bool is_long =
      std::getenv("EAGERVM_TEST_LONG") != nullptr;  // NOLINT(concurrency-mt-unsafe)
  return std::chrono::seconds((eagervm::testing::kSanitized ? 120 : 40) * (is_long ? 10 : 1));
}

std::mutex note_mutex;
std::string last_note;

class Watchdog : public ListenerBase {
 public:
  using ListenerBase::ListenerBase;

  void testCaseStarting(const Catch::TestCaseInfo& info) override {
    ended_ = {};
    eagervm::testing::NoteForWatchdog("");
    thread_ = std::thread([name = info.name, patience = Patience(), ended = ended_.get_future()] {
      pthread_setname_np(pthread_self(), "test-watchdog");  // OnceIdle knows it by this name.
      for (std::string note; ended.wait_for(patience) != std::future_status::ready;) {
        const std::lock_guard lock(note_mutex);
        if (std::exchange(note, last_note) != last_note) continue;
        std::fprintf(stderr, "watchdog: this test case hangs: %s %s\n", name.c_str(), note.c_str());
        std::abort();
      }
    });
  }

  void testCaseEnded(const Catch::TestCaseStats& /*stats*/) override {
    ended_.set_value();
    thread_.join();
  }

 private:
  std::promise<void> ended_;
  std::thread thread_;
};

}  // namespace

void eagervm::testing::NoteForWatchdog(std::string note) {
  const std::lock_guard lock(note_mutex);
  last_note = std::move(note);
}

CATCH_REGISTER_LISTENER(Watchdog)
