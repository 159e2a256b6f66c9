// Pools that have many short tasks take them in batches. These check that no program can tell.
#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <vector>

#include "vm/pool_rig.h"

namespace eagervm::testing {
namespace {

constexpr int kMany = 400;  // Enough for a pool to time its tasks, and to have a deep backlog.

// A pool whose workers are held while it fills. The tasks that come next are among many short ones,
// and `offset` moves them along.
struct Backlog : PoolRig {
  Backlog(int workers, int offset, VmOptions options = {}) : PoolRig(workers, std::move(options)) {
    for (int i = 0; i < workers; ++i) held.push_back(Hold(pool));
    Fill(kMany + offset);
  }
  void Fill(int count) {
    for (int i = 0; i < count; ++i) Run(pool, {}, [this] { ++filled; });
  }
  // Lets one worker run until it is in `blocker`.
  void RunUpToBlocker() {
    AwaitIntake();
    held.front().Open();
    blocker.AwaitArrivals();
  }
  void Finish() {
    for (const Gate& gate : held) gate.Open();
    blocker.Open();
    Sync();
  }

  std::vector<Gate> held;
  Gate blocker;
  std::atomic<int> filled = 0;
};

// With one of these, any three tasks in a row are in the same batch.
constexpr std::array kOffsets = {0, 5, 10};

TEST_CASE("a worker that runs out of work takes over from one that blocks", "[pools]") {
  for (const int offset : kOffsets) {
    Backlog rig(2, offset);
    // So many follow the blocker that the backlog is deep, but none of them is ready.
    rig.Run(rig.pool, {.writes = {rig.x}}, kNothing);
    rig.Run(rig.pool, {.writes = {rig.y}}, rig.blocker);
    rig.Run(rig.pool, {}, rig.log("later"));
    rig.Run(rig.pool, {.reads = {rig.x}}, rig.log("successor"));
    for (int i = 0; i < kMany; ++i) rig.Run(rig.pool, {.reads = {rig.y}}, kNothing);
    rig.RunUpToBlocker();
    rig.held.back().Open();
    rig.log.Await("later");
    rig.log.Await("successor");
    rig.Finish();
    CHECK(rig.filled == kMany + offset);
  }
}

TEST_CASE("a worker that never runs out of work takes over too", "[pools]") {
  for (const int offset : kOffsets) {
    Backlog rig(2, offset);
    rig.Run(rig.pool, {}, rig.blocker);
    rig.Run(rig.pool, {}, rig.log("next"));
    rig.Fill(kMany);
    rig.Run(rig.pool, {}, rig.log("far"));
    rig.Fill(kMany);
    rig.RunUpToBlocker();
    rig.held.back().Open();
    rig.log.Await("far");
    rig.ExpectLog("next far");
    rig.Finish();
  }
}

TEST_CASE("an urgent task overtakes many short ones, whenever it comes", "[pools]") {
  for (const int offset : kOffsets) {
    Backlog rig(1, offset);
    rig.Run(rig.pool, {}, rig.blocker);
    rig.Run(rig.pool, {}, rig.log("next"));
    rig.Fill(kMany);
    rig.RunUpToBlocker();
    rig.Run(rig.pool, {.priority = 1}, rig.log("urgent"));
    rig.AwaitIntake();
    rig.Finish();
    rig.ExpectLog("urgent next");
  }
}

TEST_CASE("an urgent task overtakes many short ones, whenever it gets ready", "[pools]") {
  for (const int offset : kOffsets) {
    Backlog rig(1, offset);
    rig.Run(rig.pool, {.writes = {rig.x}}, rig.log("input"));
    rig.Run(rig.pool, {}, rig.log("next"));
    rig.Fill(kMany);
    rig.Run(rig.pool, {.reads = {rig.x}, .priority = 1}, rig.log("urgent"));
    rig.AwaitIntake();
    rig.Finish();
    rig.ExpectLog("input urgent next");
  }
}

TEST_CASE("a callback among many short tasks does not wait for a later one", "[pools]") {
  for (const int offset : kOffsets) {
    Backlog rig(1, offset);
    ExpectOk(rig.vm->SubmitComputeCallback(0, rig.log("callback")));
    rig.Run(rig.pool, {}, rig.blocker);
    rig.Fill(kMany);
    rig.RunUpToBlocker();
    rig.log.Await("callback");
    rig.Finish();
    rig.ExpectLog("callback");
  }
}

TEST_CASE("a short task is seen to finish, and makes room, although the next blocks", "[pools]") {
  constexpr int kWindow = 1000;
  for (const int offset : kOffsets) {
    Backlog rig(1, offset, {.max_in_flight = kWindow});
    rig.Run(rig.pool, {.writes = {rig.x}}, kNothing);
    rig.Run(rig.pool, {}, rig.blocker);
    rig.Fill(kMany);
    rig.RunUpToBlocker();
    ExpectOk(rig.vm->Wait(rig.x));
    rig.Fill(kWindow - kMany - 1);
    rig.Finish();
    CHECK(rig.filled == kMany + offset + kWindow - 1);
  }
}

TEST_CASE("a step among many short ones runs the earlier task that frees its memory", "[pools]") {
  for (const int offset : kOffsets) {
    Backlog rig(1, offset);
    std::atomic<bool> freed = false;
    rig.Run(rig.pool, {.writes = {rig.x}}, kNothing);
    rig.Run(rig.pool, {.reads = {rig.x, rig.vm->NewObject({.on_release = [&] { freed = true; }})}},
            kNothing);
    rig.Run(rig.pool, {}, [&] { return rig.vm->WaitForRelease([&] { return freed.load(); }); });
    rig.Fill(kMany);
    rig.AwaitIntake();
    rig.Finish();
    CHECK(freed);
  }
}

TEST_CASE("a task among many short ones is open until its Completion is used", "[pools]") {
  for (const int offset : kOffsets) {
    Backlog rig(1, offset);
    std::promise<Completion> handed_over;
    rig.Run(rig.pool, {.writes = {rig.x}},
            [&](Completion done) { handed_over.set_value(std::move(done)); });
    rig.Fill(kMany);
    rig.Run(rig.pool, {.reads = {rig.x}}, rig.log("successor"));
    rig.Run(rig.pool, {}, rig.blocker);
    rig.RunUpToBlocker();
    CHECK(rig.filled == 2 * kMany + offset);
    rig.ExpectLog("");
    handed_over.get_future().get().Finish();
    rig.Finish();
    rig.ExpectLog("successor");
  }
}

TEST_CASE("workers that take back each other's tasks run each once, and in order", "[pools]") {
  constexpr int kChains = 48, kLength = 60;
  Backlog rig(4, 0);
  std::array<Object, kChains> objects;
  for (Object& object : objects) object = rig.vm->NewObject();
  std::array<std::vector<int>, kChains> seen;
  std::vector<int> expected;
  for (int step = 0; step < kLength; ++step) {
    expected.push_back(step);
    for (int chain = 0; chain < kChains; ++chain) {
      rig.Run(rig.pool, {.writes = {objects[chain]}}, [&seen, chain, step] {
        seen[chain].push_back(step);
        std::this_thread::yield();
      });
    }
  }
  rig.Finish();
  CHECK(std::ranges::count(seen, expected) == kChains);
}

}  // namespace
}  // namespace eagervm::testing
