// The two macros with which a function returns early with an error.
#pragma once

#include <absl/status/status.h>

#include <utility>

#define EAGERVM_TRY(...)                                                    \
  do {                                                                      \
    if (absl::Status failure = (__VA_ARGS__); !failure.ok()) [[unlikely]] { \
      return failure;                                                       \
    }                                                                       \
  } while (false)

// Sets `target`, which may be a declaration, from a StatusOr. It is several statements.
#define EAGERVM_ASSIGN(target, ...) EAGERVM_ASSIGN_AT(__LINE__, target, __VA_ARGS__)
#define EAGERVM_ASSIGN_AT(line, target, ...) EAGERVM_ASSIGN_AS(line, target, __VA_ARGS__)
#define EAGERVM_ASSIGN_AS(line, target, ...)              \
  auto result_##line = (__VA_ARGS__);                     \
  if (!result_##line.ok()) return result_##line.status(); \
  target = *std::move(result_##line) /* NOLINT(bugprone-macro-parentheses) */
