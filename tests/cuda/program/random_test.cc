#include "program/random_program.h"
#include "program_lab.h"

namespace eagervm::testing {
namespace {

void CompareRandomPrograms(std::vector<Device> devices, const RunOptions& run, bool pools = false) {
  const RandomProgramOptions options = {.devices = std::move(devices),
                                        .run = run,
                                        .collectives = false,
                                        .length = 20,
                                        .large_side = 24,
                                        .pools = pools};
  const TestedLab lab;
  for (unsigned seed = 1; seed <= 6; ++seed) {
    INFO("seed " << seed);
    ExpectText(CompareRandomProgram(*lab.context, seed, options), "");
  }
}

TEST_CASE("random programs on a GPU", "[random]") {
  CompareRandomPrograms({TestedDevice().device}, {});
}

TEST_CASE("random programs as graphs", "[random]") {
  CompareRandomPrograms({TestedDevice().device}, kAsGraph);
}

TEST_CASE("random programs on two GPUs and the host", "[random]") {
  CompareRandomPrograms({TestedDevice().device, TestedDevice().neighbour, Device::Cpu()}, {});
}

TEST_CASE("random programs on pools of GPUs", "[random]") {
  CompareRandomPrograms({TestedDevice().device}, kAsGraph, /*pools=*/true);
  CompareRandomPrograms({TestedDevice().device, TestedDevice().neighbour, Device::Cpu()}, {},
                        /*pools=*/true);
}

}  // namespace
}  // namespace eagervm::testing
