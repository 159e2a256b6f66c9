#include "program/random_program.h"
#include "support/watchdog.h"
#include "tensor/lab.h"

namespace eagervm::testing {
namespace {

void Compare(unsigned first, unsigned count, const ContextOptions& setup,
             const RandomProgramOptions& options) {
  for (unsigned seed = first; seed < first + count; ++seed) {
    CAPTURE(seed);
    NoteForWatchdog("seed " + std::to_string(seed));
    const Lab lab(setup);
    ExpectText(CompareRandomProgram(*lab.context, seed, options), "");
  }
}

TEST_CASE("random programs give the same bits captured as eager", "[random-functions]") {
  Compare(0, 30, {}, {.devices = {Device::Cpu()}});
  Compare(100, 60, {}, {});
  Compare(200, 10, {},
          {.devices = {Device::Cpu(2), Device::Cpu(0), Device::Cpu(1)}, .length = 150});
}

TEST_CASE("failing operators poison the same results captured as eager", "[random-functions]") {
  Outcomes outcomes;
  Compare(600, 40, {}, {.devices = {Device::Cpu()}, .failures = &outcomes});
  Compare(700, 40, {}, {.failures = &outcomes});
  CHECK(outcomes.healthy > 1000);
  CHECK(outcomes.poisoned > 300);
}

TEST_CASE("random programs give the same bits under tight limits, and in serial mode",
          "[random-functions]") {
  Compare(300, 15, {.vm = {.max_in_flight = 16}, .memory = {.budget = 4096}}, {});
  Compare(400, 15, {.memory = {.capacity = 2 << 20}}, {});
  Compare(500, 3, {.vm = {.serial = true}}, {});
}

TEST_CASE("random programs give the same bits and errors on pools", "[random-functions]") {
  Outcomes outcomes;
  Compare(800, 15, {}, {.pools = true});
  Compare(900, 10, {}, {.pools = true, .failures = &outcomes});
  Compare(1000, 5, {.memory = {.budget = 4096, .capacity = 2 << 20}}, {.pools = true});
  CHECK(outcomes.poisoned > 0);
}

}  // namespace
}  // namespace eagervm::testing
