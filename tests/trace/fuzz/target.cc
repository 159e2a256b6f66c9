// A libFuzzer target for all three readers. An input is a profile, or a trace optionally followed
// by a form feed and a profile. Options and limits come from its length, so that any file is a
// valid seed.
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "trace/files.h"
#include "trace/invariants.h"
#include "trace/read/read_trace.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using eagervm::testing::TempFile;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const size_t split = input.starts_with('{') ? input.find('\f') : std::string_view::npos;
  const TempFile trace(input.substr(0, split));
  std::optional<TempFile> profile;
  if (split != std::string_view::npos) profile.emplace(input.substr(split + 1));

  eagervm::trace::ReadOptions options = {.limits = {.max_bytes = 1 << 20},
                                         .profile = profile ? profile->path() : "",
                                         .byte_ranges = size % 2 == 0,
                                         .supplements = size % 3 != 0};
  if (size % 17 == 0) options.limits.max_value_bytes = options.limits.max_line_bytes = 512;
  if (size % 19 == 0) options.limits.max_depth = 3;
  std::string broken =
      eagervm::testing::BrokenInvariant(eagervm::trace::ReadTrace(trace.path(), options));
  if (broken.empty()) broken = eagervm::testing::BrokenProfileInvariant(trace.path(), options);
  if (!broken.empty()) {
    std::fprintf(stderr, "%s\n", broken.c_str());
    std::abort();
  }
  return 0;
}
