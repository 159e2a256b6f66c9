// The threads among which a CPU kernel is divided.
#include "backend/cpu/parallel.h"

#include <atomic>
#include <optional>

#include "support/rig.h"

namespace eagervm::testing {
namespace {

TEST_CASE("a helper takes a part only once another kernel has left it a core", "[kernels]") {
  const cpu::BusyCore own;
  std::optional<cpu::BusyCore> other(std::in_place);
  std::atomic<bool> helped = false;
  cpu::ParallelFor(2, /*cores=*/2, [&](int part) {
    if (part == 1) {
      helped = true;
      return;
    }
    OnceIdle();
    CHECK_FALSE(helped);
    other.reset();
    AwaitTrue([&] { return helped.load(); });
  });
}

}  // namespace
}  // namespace eagervm::testing
