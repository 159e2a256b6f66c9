// How the tensor library's cost grows along each dimension of its work. See ../growth.h.
#include <dlpack/dlpack.h>
#include <eagervm/comm.h>
#include <eagervm/program.h>
#include <eagervm/tensor.h>
#include <eagervm/tensor/dlpack.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "growth.h"
#include "rig.h"

namespace eagervm::bench::tensor_growth {
namespace {

// Each item imports one number of an array, and works on it in place. All stay imported.
void Imports(Device /*device*/, size_t items, Meter& meter) {
  std::vector<float> memory(items, -1);
  std::vector<DLManagedTensor> managed(items);
  const auto context = Require(Context::Create());
  std::vector<Tensor> tensors;
  tensors.reserve(items);
  meter.Start();
  for (size_t i = 0; i < items; ++i) {
    managed[i].dl_tensor = {&memory[i], {kDLCPU, 0}, 0, {kDLFloat, 32, 1}, nullptr, nullptr, 0};
    tensors.push_back(Require(FromDLPack(*context, &managed[i])));
    Require(ops::ReluInPlace(tensors.back()));
  }
  Require(context->vm().Synchronize());
  meter.NoteMemory();
  tensors.clear();
  Require(context->vm().Synchronize());
  meter.Stop();
  CheckAgainstSerial("the count of zeros", std::ranges::count(memory, 0), items);
}

// Captures a program and runs it once. For each item it changes a slice of one flat buffer in
// place, and has an output.
void ProgramOperands(Device device, size_t items, Meter& meter) {
  const auto context = Require(Context::Create());
  const auto count = static_cast<int64_t>(items);
  const Tensor flat =
      Require(context->FromHost<float>(std::vector<float>(items, -1), {count}, device));
  std::vector<Tensor> slices;
  slices.reserve(items);
  for (int64_t i = 0; i < count; ++i) slices.push_back(Require(flat.Slice(0, i, i + 1)));
  meter.Start();
  const Program program = Require(Program::Capture(*context, {}, [&](absl::Span<const Tensor>) {
    Tensors outputs;
    for (const Tensor& slice : slices) {
      Require(ops::ReluInPlace(slice));
      outputs.push_back(Require(ops::Exp(slice)));
    }
    return outputs;
  }));
  const Tensors outputs = Require(ops::RunProgram(program, {}));
  Require(context->vm().Synchronize());
  meter.Stop();
  const auto is_one = [](const Tensor& output) { return Require(output.Read<float>())[0] == 1; };
  CheckAgainstSerial("the count of ones", std::ranges::count_if(outputs, is_one), items);
}

// Each item is a member of a placement, over which split tensors are added.
void GroupMembers(Device /*device*/, size_t items, Meter& meter) {
  constexpr int kAdds = 20;
  const auto context = Require(Context::Create());
  global::Placement placement;
  const auto members = static_cast<int>(items);
  for (int i = 0; i < members; ++i) placement.push_back({0, Device::Cpu(i)});
  const Tensor whole = Require(ops::Full(*context, {members, 4}, 1.0));
  GlobalTensor x = Require(GlobalTensor::FromWhole(whole, placement, global::Layout::Split(0)));
  Require(context->vm().Synchronize());
  meter.Start();
  for (int i = 0; i < kAdds; ++i) x = Require(ops::Add(x, x));
  Require(context->vm().Synchronize());
  meter.Stop();
  for (const Tensor& shard : x.shards()) {
    CheckAgainstSerial("an element", static_cast<uint64_t>(Require(shard.Read<float>())[0]),
                       1 << kAdds);
  }
}

}  // namespace

void Add(Benchmarks& all) {
  AddGrowthRows({"imports", 1000, 20, Imports}, all);
  AddGrowthRows({"program_operands", 1000, 20, ProgramOperands}, all);
  AddGrowthRows({"group_members", 12, 2, GroupMembers}, all);
}

}  // namespace eagervm::bench::tensor_growth
