// A pool that has many short tasks takes them in batches. These check that its promises hold.
#include <array>
#include <atomic>
#include <future>
#include <random>
#include <thread>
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

// This also shows that there are batches: only then does a later task start before the next.
TEST_CASE("a worker that never runs out of work takes over too", "[pools]") {
  int overtaken = 0;
  for (int offset = 0; offset < 100 && overtaken < 3; ++offset) {
    Backlog rig(2, offset);
    rig.Run(rig.pool, {}, rig.blocker);
    rig.Run(rig.pool, {}, [&] {
      overtaken += rig.filled > kMany + offset;
      rig.log.Add("next");
    });
    rig.Fill(kMany);
    rig.Run(rig.pool, {}, rig.log("far"));
    rig.Fill(kMany);
    rig.RunUpToBlocker();
    rig.held.back().Open();
    rig.log.Await("far");
    rig.ExpectLog("next far");
    rig.Finish();
  }
  CHECK(overtaken == 3);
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
    std::future<Completion> open = rig.Defer({.writes = {rig.x}});
    rig.Fill(kMany);
    rig.Run(rig.pool, {.reads = {rig.x}}, rig.log("successor"));
    rig.Run(rig.pool, {}, rig.blocker);
    rig.RunUpToBlocker();
    CHECK(rig.filled == 2 * kMany + offset);
    rig.ExpectLog("");
    open.get().Finish();
    rig.Finish();
    rig.ExpectLog("successor");
  }
}

TEST_CASE("workers that take back each other's tasks give the serial result", "[pools]") {
  constexpr size_t kObjects = 256, kTasks = 3000, kCut = kTasks / 8;
  const int seed = GENERATE(range(0, 6));
  CAPTURE(seed);
  std::mt19937 random(seed);
  Backlog rig(2 + seed, 0);
  std::vector<Object> objects(kObjects);
  for (Object& object : objects) object = rig.vm->NewObject();
  std::vector<uint64_t> values(kObjects), serial(kObjects);
  std::atomic<size_t> ran = 0, ran_before_cut = 0, seen_by_callback = 0;
  for (size_t i = 1; i <= kTasks; ++i) {
    const size_t from = random() % kObjects, to = i % kObjects;
    const auto update = [=](std::vector<uint64_t>& all) { all[to] = 3 * all[to] + all[from] + i; };
    update(serial);
    const auto step = [&, update, i, yields = random() % 8 == 0] {
      update(values), ++ran;
      if (i <= kCut) ++ran_before_cut;
      if (yields) std::this_thread::yield();
    };
    const ObjectRef input = objects[from], output = objects[to];
    if (random() % 64 == 0) {
      rig.Run(rig.pool, {.reads = {input}, .writes = {output}},
              [step](Completion done) { step(), done.Finish(); });
    } else {
      rig.Run(rig.pool, {.reads = {input}, .writes = {output}}, step);
    }
    if (i != kCut) continue;
    const auto look = [&](const absl::Status&) { seen_by_callback = ran_before_cut.load(); };
    ExpectOk(rig.vm->SubmitComputeCallback(0, look));
    if (seed % 2 == 1) ExpectOk(rig.vm->SubmitBarrier());
  }
  rig.Finish();
  CHECK(values == serial);
  CHECK(ran == kTasks);
  CHECK(seen_by_callback == kCut);
}

}  // namespace
}  // namespace eagervm::testing
