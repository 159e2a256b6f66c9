#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "trace/read/input.h"

namespace eagervm::trace {

enum class FileKind { kNativeTrace, kPyTorchTrace, kKinetoProfile, kOtherJson };

// Opens `input` and tells its kind from its first object, with which the window then starts.
// A profile may start with an array instead.
// `wanted` is what an error says that the file is not, such as "a trace".
absl::StatusOr<FileKind> OpenAndIdentify(Input& input, std::string_view wanted);

}  // namespace eagervm::trace
