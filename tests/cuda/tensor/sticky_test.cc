// On a real GPU this needs a process to itself, which its tag gives it.
#include <eagervm/cuda/backend.h>

#include "cuda/device/device.h"
#include "tensor/lab.h"

namespace eagervm::testing {
namespace {

void ExpectFault(const absl::Status& status, Site site = Site::Current()) {
  ExpectContains(std::string(status.message()), "cudaErrorIllegalAddress", site);
}

TEST_CASE("a sticky device error reaches every reader of a tensor", "[sticky]") {
  TestedLab lab;
  const Tensor x = lab.Iota({4});
  const Gate gate = lab.Hold(lab.main);
  ExpectOk(lab.vm.Submit(lab.main, {.writes = {x.object()}}, [](const StepContext& context) {
    FaultOnDevice(cuda::StreamOf(context));
  }));
  const Tensor sum = Get(ops::Sum(x)), found = Get(ops::Nonzero(x));
  const Tensor host = Get(ops::Relu(Get(ops::To(x, Device::Cpu()))));
  const Tensor peer = Get(ops::To(x, lab.place.neighbour));
  absl::Status read;
  ExpectOk(x.ReadAsync([&](const absl::StatusOr<TensorView>& view) { read = view.status(); }));
  gate.Open();
  ExpectFault(lab.vm.Synchronize());
  ExpectFault(read);
  ExpectFault(found.WaitMetadata());
  ExpectFault(sum.Item<float>().status());
  ExpectFault(host.Read<float>().status());
  ExpectFault(lab.vm.Wait(peer.object()));
  ExpectFault(ops::Full(*lab.context, {1 << 20}, 0, {.device = lab.device}).status());
  Expect(ops::Full(*lab.context, {1}, 3), "f32[1]", {3});  // The CPU goes on.
  lab.vm.Synchronize().IgnoreError();
}

}  // namespace
}  // namespace eagervm::testing
