#include <dlpack/dlpack.h>
#include <eagervm/tensor/dlpack.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <list>
#include <random>

#include "lab.h"

#ifndef DLPACK_MAJOR_VERSION
// As another framework declares it, since DLPack's header has this only from 1.0.
struct DLManagedTensorVersioned {
  struct {
    uint32_t major;
    uint32_t minor;
  } version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned* self);
  uint64_t flags;
  DLTensor dl_tensor;
};
#endif

namespace eagervm::testing {
namespace {

// Another framework's vector of i32.
struct Foreign {
  Foreign(int32_t* data, int64_t length, int64_t step = 1) : size(length), stride(step) {
    managed.dl_tensor = {data, {kDLCPU, 0}, 1, {kDLInt, 32, 1}, &size, &stride, 0};
    managed.manager_ctx = this;
    managed.deleter = [](DLManagedTensor* self) {
      ++static_cast<Foreign*>(self->manager_ctx)->deleted;
    };
  }
  Tensor Import(const Lab& lab) { return Get(FromDLPack(*lab.context, &managed)); }

  int64_t size;
  int64_t stride;
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the device is set later.
  DLManagedTensor managed = {};
  std::atomic<int> deleted = 0;
};

TEST_CASE("an import is used in place and deleted after its last use", "[dlpack]") {
  int32_t data[] = {1, 2, 3};
  Foreign backwards(data + 2, 3, -1);
  Lab lab;
  const Tensor step = lab.Iota({3}, DType::kI32);
  const Gate gate = lab.Hold(lab.main);
  ExpectOk(ops::AddInPlace(backwards.Import(lab), step));
  ExpectOk(lab.vm.Synchronize(lab.a));
  CHECK(backwards.deleted == 0);
  gate.Open();
  lab.Sync();
  CHECK(backwards.deleted == 1);
  CHECK((data[0] == 3 && data[1] == 3 && data[2] == 3));
}

TEST_CASE("overlapping imports are ordered, and others are not", "[dlpack]") {
  int32_t data[] = {1, 2, 3, 4};
  Foreign front(data, 2), back(data + 2, 2), middle(data + 1, 2);
  Lab lab;
  const Tensor x = front.Import(lab), y = back.Import(lab);
  const Gate gate = lab.Hold(lab.a);
  {
    const StreamGuard guard(*lab.context, lab.a);
    ExpectOk(ops::FillInPlace(x, 7));
  }
  Expect(y, "i32[2]", {3, 4});
  const Tensor bridge = middle.Import(lab);
  ExpectTimeout(bridge.Read<int32_t>(OnceIdle()).status());
  gate.Open();
  Expect(bridge, "i32[2]", {7, 3});
}

TEST_CASE("an error does not pass to a later import of the same memory", "[dlpack]") {
  int32_t data[] = {0, 2};
  Foreign first(data, 2), second(data, 2);
  const Lab lab;
  {
    const Tensor x = first.Import(lab);
    ExpectOk(ops::DivInPlace(x, x));
    ExpectRefused(x.Read<int32_t>().status(), "by zero");
  }
  Expect(second.Import(lab), "i32[2]", {0, 2});
  ExpectRefused(lab.vm.Synchronize(), "by zero");
}

TEST_CASE("an export waits for pending work, and comes back as the same storage", "[dlpack]") {
  Lab lab;
  const Gate gate = lab.Hold(lab.main);
  const Tensor x = lab.Iota({2, 3});
  const Tensor view = Get(Get(x.Slice(1, 1, 3)).Transpose());
  ExpectTimeout(ToDLPack(view, OnceIdle()).status());
  gate.Open();
  DLManagedTensor* managed = ToDLPack(view).value();
  const DLTensor& seen = managed->dl_tensor;
  CHECK((seen.ndim == 2 && seen.dtype.code == kDLFloat && seen.dtype.bits == 32));
  CHECK(static_cast<float*>(seen.data)[seen.strides[1]] == 4);
  const Tensor again = Get(FromDLPack(*lab.context, managed));
  CHECK(again.object().id() == x.object().id());
  ExpectOk(ops::FillInPlace(again, 9));
  Expect(x, "f32[2, 3]", {0, 9, 9, 3, 9, 9});
}

TEST_CASE("a step or a lease on an import's object puts off its deleter", "[dlpack]") {
  int32_t data[2] = {};
  Foreign stepped(data, 1), leased(data + 1, 1);
  Lab lab;
  const Gate gate = lab.Hold(lab.a);
  ExpectOk(lab.vm.Submit(lab.a, {.writes = {stepped.Import(lab).object()}}, kNothing));
  Lease lease = lab.vm.Acquire(leased.Import(lab).object(), Access::kRead).value();
  const Log log;  // The release of an object that is dropped later shows that theirs had a chance.
  lab.vm.NewObject({.on_release = log("released")});
  log.Await("released");
  CHECK(stepped.deleted + leased.deleted == 0);
  gate.Open();
  lease.Release();
  lab.Sync();
  CHECK((stepped.deleted == 1 && leased.deleted == 1));
}

TEST_CASE("an error stays on memory for as long as some import covers it", "[dlpack]") {
  constexpr int kSize = 24;
  struct Imported {
    int begin, end;
    Tensor tensor;
  };
  std::array<int32_t, kSize> data = {};
  std::array<bool, kSize> poisoned = {};
  std::deque<Foreign> foreign;
  const Lab lab;
  std::list<Imported> live;
  std::minstd_rand random(GENERATE(1, 2, 3));
  for (int round = 0; round < 300; ++round) {
    const int begin = static_cast<int>(random() % (kSize - 6)),
              end = begin + 1 + static_cast<int>(random() % 6);
    live.push_back({begin, end, foreign.emplace_back(&data[begin], end - begin).Import(lab)});
    const Tensor& newest = live.back().tensor;
    const bool has_error = std::count(poisoned.data() + begin, poisoned.data() + end, true) != 0;
    REQUIRE(newest.Read<int32_t>().ok() == !has_error);
    if (random() % 4 == 0) {
      ExpectOk(ops::DivInPlace(newest, newest));
      std::fill(poisoned.data() + begin, poisoned.data() + end, true);
    }
    while (live.size() > random() % 12)
      live.erase(std::next(live.begin(), static_cast<int>(random() % live.size())));
    for (int i = 0; i < kSize; ++i) {
      poisoned[i] &=
          std::ranges::any_of(live, [i](const Imported& x) { return x.begin <= i && i < x.end; });
    }
  }
  live.clear();
  ExpectRefused(lab.vm.Synchronize(), "by zero");
  CHECK(std::ranges::all_of(foreign, [](const Foreign& x) { return x.deleted == 1; }));
}

TEST_CASE("a failed inference on one import leaves the others alone", "[dlpack]") {
  int32_t data[] = {1, 2, 3, 4, 5};
  Foreign first(data, 3), second(data + 3, 2);
  const Lab lab;
  const Tensor x = first.Import(lab), y = second.Import(lab);
  Lease hold = lab.vm.Acquire(y.object(), Access::kWrite).value();
  ExpectOk(ops::AddInPlace(x, Get(ops::Nonzero(y))));
  hold.Release();
  ExpectCode(x.Read<int32_t>().status(), Code::kInvalidArgument);
  Expect(ops::Relu(y), "i32[2]", {4, 5});
  ExpectCode(lab.vm.Synchronize(), Code::kInvalidArgument);
}

TEST_CASE("dropped imports count against the budget, and leave nothing behind", "[dlpack]") {
  constexpr int kLength = 256, kImports = 50;
  std::vector<int32_t> data(size_t{kLength} * kImports);
  std::deque<Foreign> foreign;
  const Gate gate;
  const auto open_when_blocked = [gate](BlockFn block) {
    if (!block(std::chrono::milliseconds(2))) gate.Open();
    return absl::OkStatus();
  };
  Lab lab({.vm = {.around_block = open_when_blocked},
           .memory = {.budget = sizeof(int32_t) * kLength * 4}});
  const uint64_t objects = lab.vm.counters().live_objects;
  lab.Stall(lab.main, gate);
  int64_t most_held = 0;
  for (int64_t i = 0; i < kImports; ++i) {
    ExpectOk(ops::FillInPlace(foreign.emplace_back(&data[i * kLength], kLength).Import(lab), 1));
    most_held = std::max<int64_t>(
        most_held, std::ranges::count_if(foreign, [](const Foreign& x) { return x.deleted == 0; }));
  }
  gate.Open();
  lab.Sync();
  CHECK(most_held <= 6);
  CHECK(std::ranges::count(data, 1) == std::ssize(data));
  CHECK(lab.vm.counters().live_objects == objects);
}

TEST_CASE("an import that goes out and comes back is not wrapped", "[dlpack]") {
  int32_t data[] = {1, 2};
  Foreign foreign(data, 2);
  const Lab lab;
  Tensor x = foreign.Import(lab);
  const uint64_t objects = lab.vm.counters().live_objects;
  for (int i = 0; i < 100; ++i) x = Get(FromDLPack(*lab.context, ToDLPackVersioned(x).value()));
  CHECK(lab.vm.counters().live_objects == objects);
  Expect(x, "i32[2]", {1, 2});
  x = {};
  lab.Sync();
  CHECK(foreign.deleted == 1);
}

TEST_CASE("the read-only flag of DLPack 1.0 is kept in both directions", "[dlpack]") {
  int32_t data[] = {1, 2};
  const Foreign foreign(data, 2);
  DLManagedTensorVersioned managed = {
      {2, 0}, nullptr, nullptr, /*flags=*/1, foreign.managed.dl_tensor};
  const Lab lab;
  ExpectRefused(FromDLPack(*lab.context, &managed), "major version is 2");
  managed.version = {1, 7};
  const Tensor x = Get(FromDLPack(*lab.context, &managed));
  ExpectRefused(ops::FillInPlace(x, 0), "read-only");
  ExpectRefused(ops::ReluInPlace(Get(x.Slice(0, 0, 1))), "read-only");
  ExpectRefused(ToDLPack(x).status(), "read-only");
  const Tensor sum = Get(ops::Add(x, x));
  Expect(sum, "i32[2]", {2, 4});

  const auto flags_of = [](const Tensor& tensor) {
    DLManagedTensorVersioned* exported = ToDLPackVersioned(tensor).value();
    CHECK(exported->version.major == 1);
    const uint64_t flags = exported->flags;
    exported->deleter(exported);
    return flags;
  };
  CHECK(flags_of(x) == 1);
  CHECK(flags_of(sum) == 0);
  CHECK(flags_of(Get(sum.Expand({3, 2}))) == 1);

  DLManagedTensorVersioned* frozen = ToDLPackVersioned(sum).value();
  frozen->flags = 1;
  ExpectRefused(ops::FillInPlace(Get(FromDLPack(*lab.context, frozen)), 0), "read-only");
  ExpectOk(ops::FillInPlace(sum, 0));
}

TEST_CASE("an import that is refused stays the caller's", "[dlpack]") {
  int32_t data[2] = {};
  const Lab lab;
  const auto expect_refused = [&](void (*spoil)(DLTensor&), const char* why) {
    Foreign foreign(data, 2);
    spoil(foreign.managed.dl_tensor);
    ExpectRefused(FromDLPack(*lab.context, &foreign.managed), why);
    CHECK(foreign.deleted == 0);
  };
  expect_refused([](DLTensor& t) { t.device.device_type = kDLCUDA; }, "not on the CPU");
  expect_refused([](DLTensor& t) { t.dtype.bits = 16; }, "no type");
  expect_refused([](DLTensor& t) { t.shape[0] = -1; }, "negative");
  expect_refused([](DLTensor& t) { t.strides[0] = int64_t{1} << 62; }, "stride");
  expect_refused([](DLTensor& t) { t.byte_offset = 1; }, "not aligned");
  expect_refused([](DLTensor& t) { t.data = nullptr; }, "null");
  ExpectRefused(FromDLPack(*lab.context, nullptr), "null");
}

}  // namespace
}  // namespace eagervm::testing
