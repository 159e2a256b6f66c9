// What a long-running program makes again and again, and the state of the process around the Vm.
#include <array>
#include <atomic>
#include <cfenv>
#include <cstring>
#include <filesystem>
#include <random>
#include <set>
#include <vector>

#include "support/late_backend.h"
#include "support/rig.h"

namespace eagervm::testing {
namespace {

auto CountThreads() {
  return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
}

TEST_CASE("a released stream finishes its work, and gives back its threads", "[lifetimes]") {
  const auto backend = std::make_shared<LateBackend>();
  const Rig rig({.backends = {backend}});
  const Device device = GENERATE(Device::Cpu(), LateBackend::At());
  const bool dedicated = GENERATE(false, true);
  const auto threads = CountThreads();
  std::set<int> ids;
  int ran = 0;
  for (int i = 0; i < 50; ++i) {
    const Stream stream = rig.NewStream(device, {.dedicated_thread = dedicated});
    ids.insert(stream.id());
    rig.Run(stream, {.writes = {rig.x}}, [&] { ++ran; });
    ExpectOk(rig.vm->ReleaseStream(stream));
    ExpectCode(rig.vm->Submit(stream, {}, kNothing), Code::kInvalidArgument);
    ExpectCode(rig.vm->ReleaseStream(stream), Code::kInvalidArgument);
    rig.Sync();
  }
  CHECK(ran == 50);
  CHECK(ids.size() == 1);
  CHECK(backend->live_streams == 0);
  AwaitTrue([&] { return CountThreads() <= threads; });
  ExpectCode(rig.vm->ReleaseStream(rig.control), Code::kInvalidArgument);
}

TEST_CASE_METHOD(Rig, "a new stream inherits no failure from a released one", "[lifetimes]") {
  Run(a, {.writes = {x}}, Fail{"old"});
  ExpectOk(vm->ReleaseStream(a));
  ExpectWhy(vm->Synchronize(), "old");
  const Stream again = NewStream();
  CHECK(again.id() == a.id());
  CHECK(again != a);
  ExpectOk(vm->Synchronize(again));
  ExpectWhy(vm->Wait(x), "old");
}

TEST_CASE_METHOD(Rig, "a name that is not a literal is copied", "[errors]") {
  struct Request {
    char name[16];
  } request = {"request 1"};
  const Gate gate = Hold(a);
  Run(a, {.name = std::as_const(request).name, .writes = {x}}, Fail{"boom"});
  Run(a, {.name = std::string(1000, 'n'), .writes = {y}}, Fail{"boom"});
  request = {"request 2"};
  ExpectContains(vm->Explain(), "request 1");
  gate.Open();
  ExpectText(GetErrorInfo(vm->Wait(x))->name.view(), "request 1");
  ExpectText(GetErrorInfo(vm->Wait(y))->name.view(), std::string(1000, 'n'));
  CHECK(!Label("a literal").owns_text());
  ExpectWhy(vm->Synchronize(), "boom");
}

TEST_CASE("steps run in the default floating-point mode, on whichever thread", "[threads]") {
  const bool simulated = GENERATE(false, true);
  std::fesetround(FE_UPWARD);
  const Rig rig({.simulation_seed = simulated ? std::optional<uint64_t>(1) : std::nullopt});
  std::atomic<int> others = 0;
  const auto look = [&] { others += std::fegetround() != FE_TONEAREST; };
  for (int i = 0; i < 500; ++i) {
    rig.Run(rig.a, {.writes = {rig.x}, .brief = i % 100 != 0}, look);
    ExpectOk(rig.vm->Wait(rig.x));
  }
  const int callers = std::fegetround();
  std::fesetround(FE_TONEAREST);
  CHECK(callers == FE_UPWARD);
  CHECK(others == 0);
}

TEST_CASE_METHOD(Rig, "a chain of releases needs no deep stack, even after shutdown",
                 "[releases]") {
  const bool shuts_down = GENERATE(false, true);
  const int length = Scaled(100000);
  int released = 0;
  Object head;
  for (int i = 0; i < length; ++i) {
    head = vm->NewObject({.on_release = [&released, next = std::move(head)] { ++released; }});
  }
  if (shuts_down) ExpectOk(vm->Shutdown());
  head.Reset();
  if (!shuts_down) ExpectOk(vm->Shutdown());
  CHECK(released == length);
}

TEST_CASE("a compute callback follows the releases of objects dropped before it", "[releases]") {
  for (uint64_t seed = 0; seed < 50; ++seed) {
    const Rig rig({.simulation_seed = seed});
    rig.Run(rig.a, {.writes = {rig.vm->NewObject({.on_release = rig.log("released")})}}, kNothing);
    ExpectOk(rig.vm->SubmitComputeCallback(0, rig.log("callback")));
    rig.Sync();
    rig.ExpectLog("released callback");
  }
}

TEST_CASE("ReleaseAfter follows a stream, or the uses of a range", "[releases]") {
  for (uint64_t seed = 0; seed < 50; ++seed) {
    const Rig rig({.simulation_seed = seed});
    const ObjectRef part = ObjectRef(rig.x).Range(0, 10);
    Lease lease = rig.vm->Acquire(rig.y, Access::kWrite).value();
    rig.Run(rig.a, {.reads = {part, rig.y}}, rig.log("used"));
    rig.vm->ReleaseAfter(part.Range(10, 20), rig.log("elsewhere"));
    rig.vm->ReleaseAfter(part, rig.log("freed"));
    rig.vm->ReleaseAfter(rig.a, rig.log("freed"));
    ExpectOk(rig.vm->RunUntilIdle());
    rig.ExpectLog("elsewhere");
    lease.Release();
    rig.Sync();
    rig.ExpectLog("elsewhere used freed freed");
  }
}

TEST_CASE("ReadWhenReady holds later writers back", "[waits]") {
  for (uint64_t seed = 0; seed < 50; ++seed) {
    const Rig rig({.simulation_seed = seed});
    rig.Run(rig.a, {.writes = {rig.x}}, rig.log("first"));
    ExpectOk(rig.vm->ReadWhenReady(rig.x, rig.log("read")));
    rig.Run(rig.b, {.writes = {rig.x}, .brief = true}, rig.log("second"));
    rig.Sync();
    rig.ExpectLog("first read second");
  }
}

TEST_CASE_METHOD(Rig, "ClearError never exposes memory that was not written", "[errors]") {
  Run(a, {.writes = {x}}, Fail{"boom"});
  Run(a, {.reads = {x}, .overwrites = {y}, .initializes = true}, kNothing);
  Run(a, {.reads = {x}, .overwrites = {z}}, kNothing);
  for (const Object& object : {y, z}) ExpectOk(vm->ClearError(object));
  ExpectOk(vm->Wait(z));
  ExpectWhy(vm->Wait(y), "boom");
  CHECK(GetErrorInfo(vm->Wait(y))->uninitialized);
  Run(a, {.overwrites = {y}}, kNothing);
  ExpectOk(vm->Wait(y));
  ExpectWhy(vm->Synchronize(), "boom");
}

TEST_CASE("a use waits for every one of many leases", "[access]") {
  const bool on_rows = GENERATE(false, true);
  const Rig rig({.simulation_seed = 1});
  const ObjectRef x = rig.x;
  std::vector<Lease> leases;
  leases.reserve(400);
  int ran = 0;
  for (uint64_t i = 0; i < 400; ++i) {
    leases.push_back(
        rig.vm->Acquire(on_rows ? x.Range(i, i + 1) : x, on_rows ? Access::kWrite : Access::kRead)
            .value());
  }
  for (uint64_t i = 0; i < 400; ++i) {
    // Its own earlier operand must not be among what it waits for.
    rig.Run(i % 2 == 0 ? rig.a : rig.b,
            {.reads = {on_rows ? x : x.Range(0, 0), x.Range(500, 501)},
             .writes = {on_rows ? x.Range(500, 501) : x.Range(i, 501)}},
            [&] { ++ran; });
  }
  std::ranges::shuffle(leases, std::mt19937(1));
  while (!leases.empty()) {
    ExpectOk(rig.vm->RunUntilIdle());
    CHECK(ran == 0);
    leases.pop_back();
  }
  rig.Sync();
  CHECK(ran == 400);
}

TEST_CASE("thousands of ranges keep the order and the poison of a serial run", "[access]") {
  constexpr size_t kSize = 3000;
  const uint64_t seed = GENERATE(1U, 2U, 3U);
  const Rig rig({.simulation_seed = seed});
  std::mt19937_64 random(seed);
  std::vector<uint64_t> cells(kSize), expected(kSize);
  std::vector<bool> poisoned(kSize);
  const auto pick = [&] {
    const size_t begin = random() % kSize, most = random() % 50 == 0 ? kSize : 4;
    return std::pair(begin, std::min(kSize, begin + 1 + random() % most));
  };
  const auto part = [&](std::pair<size_t, size_t> range) {
    return ObjectRef(rig.x).Range(range.first, range.second);
  };
  const auto any_poisoned = [&](std::pair<size_t, size_t> range) {
    const auto end = poisoned.begin() + static_cast<int>(range.second);
    return std::find(poisoned.begin() + static_cast<int>(range.first), end, true) != end;
  };
  int wrong = 0;
  for (uint64_t i = 0; i < 4000; ++i) {
    const auto from = pick(), to = pick();
    const bool reads = random() % 2 == 0, fails = random() % 100 == 0;
    const auto step = [=](std::vector<uint64_t>& on) {
      uint64_t sum = i;
      for (size_t k = from.first; reads && k < from.second; ++k) sum = sum * 31 + on[k];
      for (size_t k = to.first; k < to.second; ++k) on[k] = sum + k;
    };
    const bool spoils = fails || (reads && any_poisoned(from));
    if (!spoils) step(expected);
    for (size_t k = to.first; k < to.second; ++k) poisoned[k] = spoils;
    rig.Run(std::array{rig.a, rig.b, rig.c}[random() % 3],
            {.reads = {part(reads ? from : std::pair<size_t, size_t>())}, .overwrites = {part(to)}},
            [&cells, step, fails] {
              if (!fails) step(cells);
              return fails ? absl::DataLossError("boom") : absl::OkStatus();
            });
    if (i % 40 != 0) continue;
    const auto probed = pick();
    wrong += rig.vm->WaitValue(part(probed)).ok() == any_poisoned(probed);
  }
  ExpectWhy(rig.vm->Synchronize(), "boom");
  CHECK(wrong == 0);
  CHECK((cells == expected));
}

}  // namespace
}  // namespace eagervm::testing
