#include "trace/text.h"

#include <fmt/format.h>
#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

#include <algorithm>
#include <utility>

namespace eagervm::trace {
namespace {

// C0 controls, DEL and C1 controls. `character` is one valid UTF-8 character.
bool IsControl(std::string_view character) {
  const auto lead = static_cast<uint8_t>(character[0]);
  return lead < 0x20 || lead == 0x7f || (lead == 0xc2 && static_cast<uint8_t>(character[1]) < 0xa0);
}

// U+202A to U+202E and U+2066 to U+2069, which make a terminal reorder the rest of the line.
bool ChangesDirection(std::string_view character) {
  if (character.size() != 3) return false;
  const auto last = static_cast<uint8_t>(character[2]);
  return (character.starts_with("\xe2\x80") && last >= 0xaa && last <= 0xae) ||
         (character.starts_with("\xe2\x81") && last >= 0xa6 && last <= 0xa9);
}

}  // namespace

size_t Utf8Length(std::string_view text) {
  if (text.empty()) return 0;
  rapidjson::MemoryStream bytes(text.data(), text.size());
  unsigned code_point = 0;
  return rapidjson::UTF8<>::Decode(bytes, &code_point) ? bytes.Tell() : 0;
}

std::string ValidUtf8(std::string_view text) {
  std::string out;
  for (size_t valid = 0;;) {
    if (const size_t length = Utf8Length(text.substr(valid)); length > 0) {
      valid += length;
      continue;
    }
    out += text.substr(0, valid);
    if (valid == text.size()) return out;
    out += kReplacementCharacter;
    text.remove_prefix(std::exchange(valid, 0) + 1);
  }
}

std::string Printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const size_t length = Utf8Length(text);
    const std::string_view character = text.substr(0, std::max<size_t>(length, 1));
    if (length == 0 || IsControl(character) || ChangesDirection(character)) {
      for (const char byte : character) out += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
    } else {
      out += character;
    }
    text.remove_prefix(character.size());
  }
  return out;
}

std::string Excerpt(std::string_view text) {
  constexpr size_t kMaxBytes = 60;
  size_t end = 0;
  while (end < std::min(text.size(), kMaxBytes)) {
    end += std::max<size_t>(Utf8Length(text.substr(end)), 1);
  }
  return fmt::format("'{}{}'", Printable(text.substr(0, end)), end < text.size() ? "..." : "");
}

std::string ByteCount(uint64_t bytes) {
  const char* unit = "bytes";
  for (const char* larger : {"KiB", "MiB", "GiB"}) {
    if (bytes == 0 || bytes % 1024 != 0) break;
    bytes /= 1024;
    unit = larger;
  }
  return fmt::format("{} {}", bytes, unit);
}

}  // namespace eagervm::trace
