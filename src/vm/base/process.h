// The state of the process around the library. Nothing here has a destructor, so it is all safe
// during exit. Thread-safe.
#pragma once

#include <eagervm/name.h>

#include <cfenv>
#include <cstdint>

namespace eagervm::internal {

int UsableCores();  // By the process's affinity and its control group's quota.
uint32_t NewKey();  // Unique in the process, and never 0.

struct NameAccess {
  // A Name that is valid only as long as `text`.
  static Name Borrow(const char* text) { return Name(Name::Lasting{text}); }
};

// Steps run in the default floating-point mode, so that a result does not depend on the thread.
inline bool InDefaultFloatMode() {
#if defined(__x86_64__)
  constexpr uint32_t kRaisedExceptions = 0x3f, kDefault = 0x1f80;
  return (__builtin_ia32_stmxcsr() & ~kRaisedExceptions) == kDefault;
#elif defined(__aarch64__)
  uint64_t control;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  return control == 0;
#else
  return false;
#endif
}

class ScopedDefaultFloatMode {
 public:
  explicit ScopedDefaultFloatMode(bool known_default = false)
      : changed_(!known_default && !InDefaultFloatMode()) {
    if (!changed_) return;
    std::fegetenv(&outer_);
    std::fesetenv(FE_DFL_ENV);
  }
  ScopedDefaultFloatMode(const ScopedDefaultFloatMode&) = delete;
  ~ScopedDefaultFloatMode() {
    if (changed_) std::fesetenv(&outer_);
  }

 private:
  const bool changed_;
  std::fenv_t outer_;
};

}  // namespace eagervm::internal
