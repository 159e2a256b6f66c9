// Keeps text from a trace as text, whatever it is embedded in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace eagervm::trace {

inline constexpr std::string_view kReplacementCharacter = "\xef\xbf\xbd";

// The length of the UTF-8 character that starts `text`, or 0 if it is invalid or incomplete.
size_t Utf8Length(std::string_view text);

// `text` with U+FFFD for each byte that is not UTF-8.
std::string ValidUtf8(std::string_view text);

// `text` on one line, with every byte that a terminal might act on written as \xNN.
std::string Printable(std::string_view text);

// As Printable, but in quotes and shortened, for a message that cites its input.
std::string Excerpt(std::string_view text);

// "16 MiB", in the largest unit that divides `bytes`.
std::string ByteCount(uint64_t bytes);

}  // namespace eagervm::trace
