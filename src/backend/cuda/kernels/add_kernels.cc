#include "backend/cuda/kernels/add_kernels.h"

#include <map>
#include <string_view>

#include "backend/cuda/kernels/kernels.h"

namespace eagervm::cuda {
namespace {

// Gives the kernels of `def`, from `first` on, the scratch memory that they need.
void DeclareScratch(OperatorDef& def, size_t first) {
  const std::map<std::string_view, size_t (*)(const OperatorArgs&)> needs = {
      {"sum", ReductionScratch},    {"max", ReductionScratch},
      {"argmax", ReductionScratch}, {"nonzero", NonzeroScratch},
      {"matmul", MatMulScratch},    {"softmax_cross_entropy", CrossEntropyScratch},
      {"div", DivScratch}};
  const auto found = needs.find(def.name.view());
  if (found == needs.end()) return;
  for (size_t i = first; i < def.kernels.size(); ++i) {
    def.kernels[i].scratch_bytes = [need = found->second](const OperatorArgs& args) {
      const size_t bytes = need(args);
      return bytes == 0 ? 0 : bytes + kScratchAlignment;  // The memory may begin unaligned.
    };
  }
}

}  // namespace

void AddKernels(std::vector<OperatorDef>& operators) {
  std::vector<size_t> had;
  had.reserve(operators.size());
  for (const OperatorDef& def : operators) had.push_back(def.kernels.size());
  KernelTable kernels(operators, Device::Cuda().type());
  AddCopyKernels(kernels);
  AddElementwiseKernels(kernels);
  AddReductionKernels(kernels);
  AddNonzeroKernels(kernels);
  AddMatMulKernels(kernels);
  AddCrossEntropyKernels(kernels);
  for (size_t i = 0; i < operators.size(); ++i) DeclareScratch(operators[i], had[i]);
}

}  // namespace eagervm::cuda
