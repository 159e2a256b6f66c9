// A short, seeded relative of the fuzzer in fuzz/.
#include <random>
#include <string>

#include "support/catch.h"
#include "trace/invariants.h"
#include "trace/reading.h"

namespace eagervm::testing {
namespace {

template <class Reader>
void CheckDamaged(const std::string& path, int rounds, Reader read) {
  const std::string original = ReadText(path);
  const std::string alphabet = "{}[]\",:\\\n 019-e.(!*\x1b\xff";
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < rounds; ++round) {
    std::string text = original;
    for (int edits = 1 + round % 3; edits > 0; --edits) {
      const size_t at = random() % text.size();
      const size_t removed = random() % 2 == 0 ? random() % 2 : random() % 40;
      text.replace(at, removed, round % 2, alphabet[random() % alphabet.size()]);
    }
    CAPTURE(round);
    const absl::StatusOr<trace::Trace> trace = read(TempFile(text).path());
    if (trace.ok()) ++accepted;
    const std::string broken = BrokenInvariant(trace);
    CAPTURE(broken);
    REQUIRE(broken.empty());
  }
  CHECK(accepted > 0);
  CHECK(accepted < rounds);
}

TEST_CASE("a damaged file gives a consistent trace or one printable line", "[trace]") {
  const auto as_trace = [](const std::string& path) { return trace::ReadTrace(path); };
  SECTION("PyTorch") { CheckDamaged(ExampleTrace("quoted_name"), 3000, as_trace); }
  SECTION("PyTorch, with every option") {
    CheckDamaged(ExampleTrace("tiny_views"), 500, [](const std::string& path) {
      return trace::ReadTrace(
          path,
          {.profile = ExampleProfile("tiny_views"), .byte_ranges = true, .supplements = true});
    });
  }
  SECTION("native") { CheckDamaged(kVersion1, 2000, as_trace); }
  SECTION("a profile alone") {
    CheckDamaged(EAGERVM_SOURCE_ROOT "/tests/trace/fuzz/syncs.seed", 2000,
                 [](const std::string& path) -> absl::StatusOr<trace::Trace> {
                   REQUIRE(BrokenProfileInvariant(path).empty());
                   const absl::Status status = trace::ReadRank(path).status();
                   return status.ok() ? absl::StatusOr<trace::Trace>(trace::Trace()) : status;
                 });
  }
  SECTION("profile") {
    CheckDamaged(ExampleProfile("quoted_name"), 1000, [](const std::string& path) {
      return trace::ReadTrace(ExampleTrace("quoted_name"), {.profile = path});
    });
  }
}

}  // namespace
}  // namespace eagervm::testing
