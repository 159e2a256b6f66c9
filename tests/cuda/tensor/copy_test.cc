// Copies between the host and GPUs. With one GPU, the "peer" is the same one.
#include "tensor/lab.h"

namespace eagervm::testing {
namespace {

using enum DType;

std::vector<std::pair<Device, Device>> Routes() {
  const LabDevice gpus = TestedDevice();
  return {{Device::Cpu(), gpus.device},
          {gpus.device, Device::Cpu()},
          {gpus.device, gpus.neighbour},
          {gpus.neighbour, gpus.device}};
}

TEST_CASE("copies in every direction overlap compute", "[copies]") {
  TestedLab lab;
  const Device peer = lab.place.neighbour;
  const Tensor here = lab.Make({3}, {1, 2, 3}, kF64);
  const Tensor there = Get(lab.context->FromHost<double>(Values{4, 5}, {2}, peer));
  const Tensor host = Get(lab.context->FromHost<double>(Values{6}, {1}));
  lab.Sync();
  lab.Hold(lab.main);
  if (peer != lab.device) {
    lab.Hold(lab.context->CurrentStream(peer).value());
    Expect(ops::To(there, lab.device), "f64[2]", {4, 5});
    Expect(ops::To(here, peer), "f64[3]", {1, 2, 3});
  }
  Expect(ops::To(here, Device::Cpu()), "f64[3]", {1, 2, 3});
  Expect(ops::To(host, lab.device), "f64[1]", {6});
  Expect(lab.Make({1}, {7}, kF64), "f64[1]", {7});
}

TEST_CASE("an upload does not wait behind a download, nor use memory before its turn", "[copies]") {
  TestedLab lab;
  const Gate gate = lab.Hold(lab.main);
  const Tensor download = Get(ops::To(lab.Bytes(64, 1), Device::Cpu()));
  const std::vector<uint8_t> twos(64, 2);
  const Tensor upload = Get(lab.context->FromHost<uint8_t>(twos, {64}, lab.device));
  ExpectOk(lab.vm.Wait(upload.object()));
  ExpectTimeout(lab.vm.Wait(download.object(), OnceIdle()));
  gate.Open();
  CHECK(download.Read<uint8_t>().value() == std::vector<uint8_t>(64, 1));
  CHECK(upload.Read<uint8_t>().value() == twos);
}

TEST_CASE("the host's tensor may change as soon as its copy has been asked for", "[copies]") {
  TestedLab lab;
  const Tensor host = Get(ops::Full(*lab.context, {2}, 1));
  const Tensor target = lab.Make({2}, {0, 0});
  const Gate gate = lab.Hold(lab.main);
  ExpectOk(ops::CopyInPlace(target, host));
  ExpectOk(ops::FillInPlace(host, 2));
  Expect(host, "f32[2]", {2, 2});
  gate.Open();
  Expect(target, "f32[2]", {1, 1});
}

TEST_CASE("pinned memory is reused, and given back", "[copies]") {
  const TestedLab lab;
  for (int i = 0; i < 50; ++i) {
    const std::vector<int32_t> values(1000, i);
    const Tensor x = Get(lab.context->FromHost<int32_t>(values, {1000}, lab.device));
    CHECK(x.Read<int32_t>().value() == values);
    lab.Sync();
  }
  const MemoryStats pinned = lab.context->pinned_memory_stats(lab.device);
  CHECK(pinned.system_allocations > 0);
  CHECK(pinned.system_allocations <= 3);
  CHECK(pinned.live == 0);
  ExpectOk(lab.context->TrimMemory(Device::Cpu()));
  CHECK(lab.context->pinned_memory_stats(lab.device).cached == 0);
}

TEST_CASE("strided, broadcasting and casting copies cross devices", "[copies]") {
  const TestedLab lab;
  for (const auto& [from, to] : Routes()) {
    INFO(from.ToString() << " to " << to.ToString());
    const Tensor x = Get(ops::To(lab.Iota({2, 3}), from));
    const Tensor turned = Get(ops::To(Get(x.Transpose()), to));
    CHECK(turned.device() == to);
    Expect(turned, "f32[3, 2]", {0, 3, 1, 4, 2, 5});
    Expect(ops::To(Get(x.Slice(0, 1, 2)), to), "f32[1, 3]", {3, 4, 5});
    Expect(ops::To(Get(x.Slice(1, 0, 0)), to), "f32[2, 0]", {});

    const Tensor target = Get(ops::Full(*lab.context, {2, 4}, -1, {kI64, to}));
    ExpectOk(ops::CopyInPlace(Get(target.Slice(1, 0, 4, 2)), Get(x.Slice(1, 2, 3))));
    Expect(target, "i64[2, 4]", {2, -1, 2, -1, 5, -1, 5, -1});
  }
}

TEST_CASE("a tensor whose shape is not known yet crosses devices", "[copies]") {
  TestedLab lab;
  for (const auto& [from, to] : Routes()) {
    INFO(from.ToString() << " to " << to.ToString());
    const Tensor x = Get(ops::To(lab.Make({4}, {0, 5, 0, 7}), from));
    const Tensor target = Get(ops::Full(*lab.context, {2, 1}, 0, {kF32, to}));
    lab.Sync();
    const Gate gate = lab.Hold(lab.context->CurrentStream(from).value());
    const Tensor found = Get(ops::Nonzero(x));
    const Tensor moved = Get(ops::To(found, to));
    ExpectOk(ops::CopyInPlace(target, found));
    CHECK_FALSE(moved.has_metadata());
    gate.Open();
    Expect(moved, "i64[2, 1]", {1, 3});
    Expect(target, "f32[2, 1]", {1, 3});
  }
}

TEST_CASE("poison crosses devices", "[copies]") {
  const TestedLab lab;
  const Tensor x = lab.Iota({4});
  ExpectOk(lab.vm.Submit(lab.main, {.writes = {x.object()}}, Fail{"boom"}));
  ExpectWhy(Get(ops::To(x, lab.place.neighbour)).Read<float>().status(), "boom");
  ExpectWhy(lab.vm.Synchronize(), "boom");
}

TEST_CASE("a launch after the GPU has run out of memory", "[copies]") {
  const TestedLab lab;
  const Tensor x = lab.Iota({2});
  const absl::Status refused =
      ops::Full(*lab.context, {int64_t{1} << 40}, 0, {kU8, lab.device}).status();
  ExpectCode(refused, Code::kResourceExhausted);
  Expect(ops::Add(x, x), "f32[2]", {0, 2});
  lab.Sync();
}

TEST_CASE("trimming releases the copy streams of a stream that has been released", "[copies]") {
  const TestedLab lab;
  const Tensor host = Get(lab.context->FromHost<double>(Values{6}, {1}));
  {
    const StreamGuard guard(*lab.context, lab.a);
    Expect(ops::To(Get(ops::To(host, lab.device)), Device::Cpu()), "f64[1]", {6});
  }
  const int unused_id = lab.vm.NewStream(lab.device).value().id();
  ExpectOk(lab.vm.ReleaseStream(lab.a));
  ExpectOk(lab.context->TrimMemory(lab.device));
  lab.Sync();
  // New streams take the ids of released ones: its own, and one for each direction.
  for (int i = 0; i < 3; ++i) CHECK(lab.vm.NewStream(lab.device).value().id() < unused_id);
}

}  // namespace
}  // namespace eagervm::testing
