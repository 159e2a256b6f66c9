#include "trace/read/file_kind.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string>

#include "status_macros.h"
#include "trace/native_format.h"
#include "trace/read/json_repair.h"

namespace eagervm::trace {
namespace {

struct Signature {
  size_t offset;
  std::string_view magic;
  const char* cause;
};

// Traces are often passed around in these wrappers, so each gets advice of its own.
constexpr std::array<Signature, 6> kWrappers = {{
    {0, "PK\x03\x04", "this is a zip archive; unpack the trace from it first"},
    {0, "\x28\xb5\x2f\xfd", "this is compressed with zstd; decompress it or use gzip"},
    {0, "\xfd\x37zXZ", "this is compressed with xz; decompress it or use gzip"},
    {0, "BZh", "this is compressed with bzip2; decompress it or use gzip"},
    {0, "\x1f\x8b", "this is compressed with gzip twice; decompress it once"},
    {257, "ustar", "this is a tar archive; unpack the trace from it first"},
}};
constexpr std::string_view kWideBrace("{\0", 2);  // How UTF-16 without a mark starts.
constexpr size_t kHeadBytes = size_t{64} << 10;

// A native trace that lacks its header starts with one of these.
constexpr std::array<std::string_view, 6> kRecordKeys = {"format", "op",      "object",
                                                         "event",  "counter", "dropped"};

std::string WhyNotAnObject(std::string_view head, std::string_view wanted) {
  for (const Signature& wrapper : kWrappers) {
    if (head.size() > wrapper.offset && head.substr(wrapper.offset).starts_with(wrapper.magic)) {
      return wrapper.cause;
    }
  }
  if (head.substr(0, 2).find('\0') != std::string_view::npos) {
    return fmt::format("not {} in UTF-8, or in UTF-16 with a byte-order mark", wanted);
  }
  return fmt::format("not {}: it is {}", wanted,
                     head.starts_with('[') ? "a JSON array, not an object" : "not a JSON object");
}

// The older profilers write their events with no object round them.
bool IsArrayOfEvents(std::string_view head) {
  if (!head.starts_with('[')) return false;
  head.remove_prefix(1 + CountBlanks(head.substr(1)));
  return head.starts_with('{') && head.substr(0, kHeadBytes).find("\"ph\"") != head.npos;
}

struct Evidence {
  FileKind kind = FileKind::kOtherJson;
  bool settled = false;  // More text would not change `kind`.
};

// `rest` is the text after the key's closing quote.
void WeighKey(std::string_view key, std::string_view rest, Evidence& evidence) {
  rest.remove_prefix(CountBlanks(rest));
  if (!rest.starts_with(':')) return;
  rest.remove_prefix(1 + CountBlanks(rest.substr(1)));
  if (key == "format" && rest.starts_with(fmt::format("\"{}\"", kNativeFormat))) {
    evidence = {FileKind::kNativeTrace, true};
  } else if (evidence.settled) {
    return;
  } else if (key == "nodes" && rest.starts_with('[')) {
    evidence = {FileKind::kPyTorchTrace, true};
  } else if (key == "traceEvents" && rest.starts_with('[')) {
    evidence = {FileKind::kKinetoProfile, true};
  } else if (std::ranges::find(kRecordKeys, key) != kRecordKeys.end()) {
    evidence.kind = FileKind::kNativeTrace;
  }
}

// Looks at the keys of the object that starts `text`, which need be neither whole nor valid.
Evidence WeighKeys(std::string_view text) {
  Evidence evidence;
  size_t depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') {
      const size_t start = ++i;
      while (i < text.size() && text[i] != '"') i += text[i] == '\\' ? 2 : 1;
      if (depth == 1 && i < text.size()) {
        WeighKey(text.substr(start, i - start), text.substr(i + 1), evidence);
      }
    } else if (text[i] == '{' || text[i] == '[') {
      ++depth;
    } else if ((text[i] == '}' || text[i] == ']') && --depth == 0) {
      return {evidence.kind, true};
    }
  }
  return evidence;
}

}  // namespace

absl::StatusOr<FileKind> OpenAndIdentify(Input& input, std::string_view wanted) {
  EAGERVM_TRY(input.Open());
  EAGERVM_TRY(input.SkipBlanks());
  EAGERVM_TRY(input.Fill(kHeadBytes));
  if (input.window().empty()) {
    return input.FileError(input.cut_short() ? "the gzip data stops before any text"
                                             : "the file is empty");
  }
  if (IsArrayOfEvents(input.window())) return FileKind::kKinetoProfile;
  if (!input.window().starts_with('{') || input.window().starts_with(kWideBrace)) {
    return input.FileError(WhyNotAnObject(input.window(), wanted));
  }
  const size_t limit = input.limits().max_value_bytes;
  while (true) {
    const size_t loaded = input.window().size();
    const Evidence evidence = WeighKeys(input.window());
    if (evidence.settled || input.exhausted() || loaded >= limit) return evidence.kind;
    EAGERVM_TRY(input.Fill(std::min(2 * loaded, limit)));
  }
}

}  // namespace eagervm::trace
