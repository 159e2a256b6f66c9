// The words of the native format, which docs/trace-format.md describes.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>

#include "trace/trace.h"

namespace eagervm::trace {

inline constexpr std::string_view kNativeFormat = "eagervm-trace";
inline constexpr int kNativeVersion = 1;

// The writer and the reader share these limits, so that whatever is written can be read.
inline constexpr size_t kMaxNativeLineBytes = size_t{256} << 20;
// This has room for microseconds since 1970, and is small enough that no sum of times overflows.
inline constexpr double kMaxNativeMicroseconds = 1e18;

// By Span::Role, by Use and by Kind.
inline constexpr std::array<std::string_view, 3> kRoleNames = {"range", "wait", "lease"};
inline constexpr std::array<std::string_view, 5> kUseKeys = {"reads", "after", "writes",
                                                             "overwrites", "resolves"};
inline constexpr std::array<std::string_view, 4> kKindNames = {"instruction", "infer_callback",
                                                               "compute_callback", "barrier"};

template <class Member>
struct Field {
  std::string_view key;
  Member member;
};

inline constexpr std::array<Field<std::optional<double> Times::*>, 7> kTimeFields = {{
    {"submit_us", &Times::submit},
    {"dispatch_us", &Times::dispatch},
    {"infer_us", &Times::infer},
    {"start_us", &Times::start},
    {"end_us", &Times::end},
    {"device_start_us", &Times::device_start},
    {"device_end_us", &Times::device_end},
}};
inline constexpr std::array<Field<bool Instruction::*>, 5> kFlagFields = {{
    {"collective", &Instruction::collective},
    {"brief", &Instruction::brief},
    {"launched", &Instruction::launched},
    {"skipped", &Instruction::skipped},
    {"host_wait", &Instruction::host_wait},
}};
inline constexpr std::array<Field<uint32_t Instruction::*>, 3> kTextFields = {{
    {"stream", &Instruction::stream},
    {"group", &Instruction::group},
    {"site", &Instruction::site},
}};

}  // namespace eagervm::trace
