// ClearError gives back a value that was computed, and never memory that was not written.
#include <eagervm/error.h>

#include "lab.h"

namespace eagervm::testing {
namespace {

using enum DType;

Tensor Failed(const Lab& lab, DimSpan shape) {
  const Tensor zero = Get(ops::Full(*lab.context, shape, 0, {kI32}));
  return Get(ops::Div(zero, zero));
}

void ExpectNoValue(const Lab& lab, const Tensor& tensor, Site site = Site::Current()) {
  INFO(site.file << ":" << site.line);
  const auto info = GetErrorInfo(lab.vm.WaitValue(tensor.object()));
  CHECK((info != nullptr && info->uninitialized));
  ExpectOk(lab.vm.ClearError(tensor.object()), site);
  CHECK(GetErrorInfo(lab.vm.WaitValue(tensor.object())) != nullptr);
}

TEST_CASE("a new tensor that was never written keeps its error", "[recovery]") {
  const Lab lab;
  const Tensor good = lab.Iota({4}, kI32), bad = Failed(lab, {4});
  ExpectNoValue(lab, bad);
  ExpectNoValue(lab, Get(ops::Add(good, bad)));
  ExpectNoValue(lab, Get(ops::Axpy(good, -1, bad)));
  ExpectNoValue(lab, Get(ops::To(bad, Device::Cpu(1))));
  ExpectNoValue(lab, Get(Get(ops::Relu(bad)).Slice(0, 1, 3)));
  ExpectNoValue(lab, Get(ops::Nonzero(bad)));
  ExpectNoValue(lab, Get(ops::Relu(Get(ops::Nonzero(bad)))));
  ExpectRefused(lab.vm.Synchronize(), "by zero");
}

TEST_CASE("a new tensor whose instruction was cancelled keeps its error", "[recovery]") {
  Lab lab;
  const Gate gate = lab.Hold(lab.main);
  const Tensor cancelled = lab.Bytes(8, 1);
  ExpectOk(lab.vm.CancelPending());
  gate.Open();
  ExpectNoValue(lab, cancelled);
}

TEST_CASE("later calls that are skipped do not give a new tensor a value", "[recovery]") {
  const Lab lab;
  const Tensor good = lab.Iota({4}, kI32), bad = Failed(lab, {4});
  const Tensor x = Get(ops::Relu(bad));
  ExpectOk(ops::AddInPlace(x, good));
  ExpectNoValue(lab, x);
  ExpectOk(ops::CopyInPlace(x, bad));
  ExpectNoValue(lab, x);

  const Tensor front = Get(x.Slice(0, 0, 2)), back = Get(x.Slice(0, 2, 4));
  ExpectOk(ops::FillInPlace(front, 7));
  ExpectNoValue(lab, x);
  Expect(front, "i32[2]", {7, 7});
  ExpectOk(ops::FillInPlace(back, 8));
  Expect(x, "i32[4]", {7, 7, 8, 8});
  ExpectRefused(lab.vm.Synchronize(), "by zero");
}

TEST_CASE("a tensor whose update was skipped gets its old value back", "[recovery]") {
  const Lab lab;
  const Tensor bad = Failed(lab, {3});
  const Tensor weights = lab.Iota({3}, kI32);  // In a block that may have held an error.
  ExpectOk(GENERATE(true, false) ? ops::AxpyInPlace(weights, -1, bad)
                                 : ops::CopyInPlace(weights, bad));
  const auto info = GetErrorInfo(lab.vm.WaitValue(weights.object()));
  CHECK((info != nullptr && info->skipped && !info->uninitialized));
  ExpectOk(lab.vm.ClearError(weights.object()));
  Expect(weights, "i32[3]", {0, 1, 2});
  ExpectRefused(lab.vm.Synchronize(), "by zero");
}

}  // namespace
}  // namespace eagervm::testing
