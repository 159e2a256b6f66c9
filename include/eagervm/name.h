// Text that is cheap to copy and safe to keep. Thread-safe.
#pragma once

#include <eagervm/export.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace eagervm {
namespace internal {

struct NameAccess;

struct AddressRange {
  uintptr_t begin = 0;
  uintptr_t size = 0;
};
EAGERVM_API AddressRange ReadOnlySegmentOf(const void* address) noexcept;

// A string literal has the same type as any other constant array, so only its address tells them
// apart. Each program and shared library has its own copy of this variable.
[[gnu::visibility("hidden")]] inline const AddressRange kLiterals = ReadOnlySegmentOf("a literal");

[[gnu::always_inline]] constexpr bool IsLiteral(const char* text) {
  return std::is_constant_evaluated() ||
         reinterpret_cast<uintptr_t>(text) - kLiterals.begin < kLiterals.size;
}

}  // namespace internal

// One of a fixed set of words, such as an operator's name or a device type. A literal is used where
// it is. Other text is interned: stored once, under a lock, until the process ends.
class EAGERVM_API Name {
 public:
  constexpr Name() = default;

  template <size_t N>
  [[gnu::always_inline]] constexpr Name(const char (&text)[N])
      : text_(internal::IsLiteral(text) ? text : Intern(text).text_) {}
  template <std::convertible_to<std::string_view> Text>
  Name(const Text& text) : Name(Intern(text)) {}

  static Name Intern(std::string_view text);

  constexpr const char* c_str() const { return text_; }
  constexpr std::string_view view() const { return text_; }

  friend constexpr bool operator==(Name a, Name b) { return a.view() == b.view(); }

 private:
  friend class Device;
  friend class Label;
  friend struct internal::NameAccess;
  struct Lasting {
    const char* text;
  };
  constexpr explicit Name(Lasting known) : text_(known.text) {}

  const char* text_ = "";
};

// What one instruction or range is called. A literal or a Name costs nothing. Other text is copied,
// and freed with the last Label that shares it, so each request may have a label of its own.
class EAGERVM_API Label {
 public:
  // All of this is inlined and takes no address, so the compiler can keep an Instruction in
  // registers.
  Label() = default;
  Label(Name name) : text_(name.c_str()) {}
  template <size_t N>
  [[gnu::always_inline]] Label(const char (&text)[N]) : text_(text) {
    if (!internal::IsLiteral(text)) [[unlikely]] {
      text_ = Copy(text);
      owns_text_ = true;
    }
  }
  template <std::convertible_to<std::string_view> Text>
  Label(const Text& text) : text_(Copy(text)), owns_text_(true) {}
  [[gnu::always_inline]] Label(const Label& other) noexcept
      : text_(other.text_), owns_text_(other.owns_text_) {
    if (owns_text_) AddOwners(text_, 1);
  }
  Label& operator=(Label other) noexcept {
    std::swap(text_, other.text_);
    std::swap(owns_text_, other.owns_text_);
    return *this;
  }
  [[gnu::always_inline]] ~Label() {
    if (owns_text_) AddOwners(text_, -1);
  }

  const char* c_str() const { return text_; }  // Valid as long as this Label.
  std::string_view view() const { return text_; }
  bool owns_text() const { return owns_text_; }
  operator Name() const { return owns_text() ? Name::Intern(view()) : Name(Name::Lasting{text_}); }

  template <std::convertible_to<Label> Other>
  bool operator==(const Other& other) const {
    return view() == Label(other).view();
  }

 private:
  static const char* Copy(std::string_view text);  // The copy has one owner.
  static void AddOwners(const char* copy, int change) noexcept;

  const char* text_ = "";
  bool owns_text_ = false;
};

// Where an instruction was submitted. `file` is a literal or a Name's c_str().
struct Site {
  const char* file = "";
  int line = 0;

  // As a default argument, this is the caller's place.
  static constexpr Site Current(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
};

}  // namespace eagervm
