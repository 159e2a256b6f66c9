#include "trace/read/json_repair.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <utility>

#include "trace/json_writer.h"
#include "trace/text.h"

namespace eagervm::trace {
namespace {

using Outcome = RepairedJson::Outcome;
constexpr size_t kNowhere = std::string_view::npos;

// How far to look for the end of a name that was written without escapes.
constexpr size_t kMaxRawNameBytes = size_t{64} << 10;

bool IsNumber(std::string_view token) {
  const auto take = [&](std::string_view any_of, size_t at_most) {
    const size_t n = std::min({token.find_first_not_of(any_of), token.size(), at_most});
    token.remove_prefix(n);
    return n > 0;
  };
  constexpr std::string_view kDigits = "0123456789";
  take("-", 1);
  if (!take("0", 1) && !take(kDigits, kNowhere)) return false;
  if (take(".", 1) && !take(kDigits, kNowhere)) return false;
  if (take("eE", 1)) {
    take("+-", 1);
    if (!take(kDigits, kNowhere)) return false;
  }
  return token.empty();
}

// Whether `number` is outside the range of simdjson's integers or doubles.
bool IsHuge(std::string_view number) {
  if (const size_t e = number.find_first_of("eE"); e != kNowhere) {
    return std::strtod(std::string(number.substr(e + 1)).c_str(), nullptr) + e > 308;
  }
  if (const size_t point = number.find('.'); point != kNowhere) return point > 308;
  const std::string_view most = number[0] == '-' ? "-9223372036854775808" : "18446744073709551615";
  return number.size() > most.size() || (number.size() == most.size() && number > most);
}

bool IsNonFinite(std::string_view token) {
  if (token.starts_with('-')) token.remove_prefix(1);
  return token == "inf" || token == "nan" || token == "Infinity" || token == "NaN";
}

// The JSON for a member's number that has a decimal comma or groups of thousands, or else "". A key
// cannot start with a digit, so such a comma does not end the member. Only "1,234" could be either:
// Kineto writes times with three decimals, and other fractions with six.
std::string FromLocale(std::string_view token, bool is_time) {
  const size_t commas = std::ranges::count(token, ',');
  const size_t points = std::ranges::count(token, '.');
  if (commas == 0 && points < 2) return "";
  const size_t last = token.find_last_of(",.");
  const bool could_be_group = token.size() - last == 4 && last <= 3 && !token.starts_with('0');
  const bool has_fraction = (token[last] == ',' ? commas : points) == 1 &&
                            (commas + points > 1 || is_time || !could_be_group);
  std::string number;
  for (size_t i = 0; i < token.size(); ++i) {
    if (token[i] != ',' && token[i] != '.') {
      number += token[i];
    } else if (i == last && has_fraction) {
      number += '.';
    } else if (std::min(token.find_first_of(",.", i + 1), token.size()) != i + 4) {
      return "";
    }
  }
  return IsNumber(number) && !IsHuge(number) ? number : "";
}

// Whether `rest` can be what follows a member of an array's element: another key and its colon,
// or the element's end. Text that runs out before this is decided can.
bool CanFollowMember(std::string_view rest) {
  const auto take = [&](std::string_view any_of) {
    rest.remove_prefix(CountBlanks(rest));
    if (rest.empty()) return true;
    if (any_of.find(rest[0]) == kNowhere) return false;
    rest.remove_prefix(1);
    return true;
  };
  if (take("}")) return take(",{]");
  if (!take(",") || !take("\"")) return false;
  while (!rest.empty() && rest[0] != '"') {
    rest.remove_prefix(std::min<size_t>(rest[0] == '\\' ? 2 : 1, rest.size()));
  }
  return take("\"") && take(":");
}

// A recursive-descent parser that copies what it accepts. A method that returns false has set the
// outcome.
class Repairer {
 public:
  Repairer(std::string_view text, bool text_is_all, int max_depth, JsonDialect dialect)
      : text_(text),
        text_is_all_(text_is_all),
        max_depth_(max_depth),
        lenient_(dialect == JsonDialect::kPyTorch) {}

  RepairedJson Run() && {
    Value(0);
    result_.end = at_;
    return std::move(result_);
  }

 private:
  bool Stop(Outcome outcome) {
    result_.outcome = outcome;
    return false;
  }

  bool Invalid(std::string cause) {
    result_.cause = std::move(cause);
    return Stop(Outcome::kInvalid);
  }

  bool Expected(std::string_view what) {
    if (at_ == text_.size()) return Stop(Outcome::kIncomplete);
    const std::string_view rest = text_.substr(at_, 24);
    return Invalid(fmt::format("expected {} at {}", what,
                               Excerpt(rest.substr(0, rest.find_first_of("\r\n")))));
  }

  bool Peek(char c) {
    at_ += CountBlanks(text_.substr(at_));
    return at_ < text_.size() && text_[at_] == c;
  }

  bool Take(char c) {
    if (!Peek(c)) return false;
    Copy(1);
    return true;
  }

  void Copy(size_t bytes) {
    result_.json += text_.substr(at_, bytes);
    at_ += bytes;
  }

  bool Value(int depth) {
    if (Peek('"')) return lenient_ ? LooseString(depth) : String();
    if (!Peek('{') && !Peek('[')) return Scalar();
    if (depth >= max_depth_) return Stop(Outcome::kTooDeep);
    return Peek('{') ? Object(depth + 1) : Array(depth + 1);
  }

  bool Array(int depth) {
    Copy(1);
    if (Take(']')) return true;
    do {
      if (!Value(depth)) return false;
    } while (Take(',') || SupplyComma());
    return Take(']') || Expected("',' or ']'");
  }

  // Some versions write no comma between the attributes of a node.
  bool SupplyComma() {
    if (!lenient_ || !result_.json.ends_with('}') || !Peek('{')) return false;
    result_.json += ',';
    result_.repairs.emplace_back("supplied a missing comma");
    return true;
  }

  // Kineto joins the parts of an event's arguments with commas, even where a part is empty.
  void SkipExtraCommas() {
    if (!lenient_) return;
    const size_t before = at_;
    while (Peek(',')) ++at_;
    const bool trailing = Peek('}') && result_.json.ends_with(',');
    if (trailing) result_.json.pop_back();
    if (trailing || text_.substr(before, at_ - before).find(',') != kNowhere) {
      result_.repairs.emplace_back("ignored an extra comma");
    }
  }

  bool Object(int depth) {
    Copy(1);
    do {
      SkipExtraCommas();
      if (Peek('}') && (lenient_ || result_.json.ends_with('{'))) break;
      if (!Peek('"')) return Expected("a key in quotes");
      const size_t key_start = at_;
      if (!String()) return false;
      const std::string_view key = text_.substr(key_start + 1, at_ - key_start - 2);
      if (!Take(':')) return Expected("':'");
      const bool is_name = depth == 1 && key == "name" && Peek('"');
      if (!(is_name ? Name() : lenient_ ? MemberValue(key, depth) : Value(depth))) return false;
    } while (Take(','));
    return Take('}') || Expected("',' or '}'");
  }

  bool MemberValue(std::string_view key, int depth) {
    if (Peek(',') || Peek('}')) {
      result_.json += "null";
      result_.repairs.emplace_back("took an empty value for null");
      return true;
    }
    const std::string_view rest = text_.substr(at_);
    // Kineto wrote this for the bandwidth of a copy that took no time.
    constexpr std::string_view kUnknown = "N/A";
    if (rest.starts_with(kUnknown)) {
      result_.json += "null";
      result_.repairs.emplace_back("took N/A for null");
      at_ += kUnknown.size();
      return true;
    }
    if (kUnknown.starts_with(rest)) return Stop(Outcome::kIncomplete);
    std::string_view token = rest.substr(0, rest.find_first_not_of("-0123456789.,"));
    if (token.size() == rest.size() && !text_is_all_) return Stop(Outcome::kIncomplete);
    while (token.ends_with(',')) token.remove_suffix(1);
    const std::string number = FromLocale(token, /*is_time=*/key == "ts" || key == "dur");
    if (number.empty()) return Value(depth);
    result_.json += number;
    result_.repairs.emplace_back("read a number that was written in the user's locale");
    at_ += token.size();
    return true;
  }

  // Paths and the arguments of operators are written between quotes just as they are.
  bool LooseString(int depth) {
    const size_t open = at_;
    const size_t copied = result_.json.size();
    const auto closes = [&](size_t after) {
      after += CountBlanks(text_.substr(after));
      return after == text_.size() || text_[after] == ',' || text_[after] == '}' ||
             text_[after] == ']' || (depth == 0 && text_[after] == ':');
    };
    const bool is_string = String();
    if (is_string && closes(at_)) return true;
    if (result_.outcome == Outcome::kIncomplete) return false;

    const std::string_view rest = text_.substr(open + 1, kMaxRawNameBytes);
    const auto take_literally = [&](size_t length, std::string_view repair) {
      result_.json.resize(copied);
      result_.json += JsonString(rest.substr(0, length));
      result_.outcome = Outcome::kComplete;
      result_.repairs.emplace_back(repair);
      at_ = open + length + 2;
      return true;
    };
    // A string that has no quotes of its own may run over several lines.
    const size_t quote = rest.find('"');
    if (quote == kNowhere && rest.size() < kMaxRawNameBytes && !text_is_all_) {
      return Stop(Outcome::kIncomplete);
    }
    if (quote != kNowhere && rest.substr(0, quote).find('\n') != kNowhere &&
        closes(open + quote + 2)) {
      return take_literally(quote, "repaired a string with line breaks");
    }

    // Any other ends on its own line, at the first quote outside brackets that can close it.
    int brackets = 0;
    size_t i = 0;
    for (; i < rest.size() && rest[i] != '\n'; ++i) {
      if (rest[i] == '{' || rest[i] == '[') ++brackets;
      if (rest[i] == '}' || rest[i] == ']') --brackets;
      if (rest[i] != '"' || brackets > 0) continue;
      // A key follows, so the fault is a missing comma and not a stray quote.
      if (rest.substr(i + 1).starts_with(':')) return is_string;
      if (!closes(open + i + 2)) continue;
      return take_literally(i, "repaired a string with unescaped quotes or backslashes");
    }
    return open + 1 + i == text_.size() && !text_is_all_ ? Stop(Outcome::kIncomplete) : is_string;
  }

  bool Scalar() {
    size_t end = at_;
    while (end < text_.size() && (std::isalnum(static_cast<unsigned char>(text_[end])) != 0 ||
                                  text_[end] == '-' || text_[end] == '+' || text_[end] == '.')) {
      ++end;
    }
    if (end == text_.size()) {
      at_ = end;
      return Stop(Outcome::kIncomplete);
    }
    const std::string_view token = text_.substr(at_, end - at_);
    const bool is_number = IsNumber(token);
    if (is_number ? IsHuge(token) : IsNonFinite(token)) {
      result_.json += JsonString(token);
      at_ = end;
    } else if (is_number || token == "true" || token == "false" || token == "null") {
      Copy(token.size());
    } else {
      return Expected("a value");
    }
    return true;
  }

  bool String() {
    Copy(1);
    while (at_ < text_.size()) {
      const std::string_view rest = text_.substr(at_);
      const auto c = static_cast<unsigned char>(rest[0]);
      if (c == '"') return Take('"');
      if (c == '\n' || c == '\r') return Invalid("a string has no closing quote");
      if (c < 0x20) return Invalid("a string holds a control character");
      if (c == '\\') {
        if (!Escape(rest)) return false;
      } else if (const size_t length = Utf8Length(rest); length > 0) {
        Copy(length);
      } else {
        result_.json += kReplacementCharacter;
        result_.replaced_bytes = true;
        ++at_;
      }
    }
    return Stop(Outcome::kIncomplete);
  }

  bool Escape(std::string_view rest) {
    const size_t length = rest.starts_with("\\u") ? 6 : 2;
    if (rest.size() < length) return Stop(Outcome::kIncomplete);
    const bool valid =
        length == 6 ? rest.substr(2, 4).find_first_not_of("0123456789abcdefABCDEF") == kNowhere
                    : std::string_view("\"\\/bfnrt").find(rest[1]) != kNowhere;
    if (!valid)
      return Invalid("a string holds the unknown escape " + Excerpt(rest.substr(0, length)));
    Copy(length);
    return true;
  }

  // PyTorch writes a node's name between quotes just as the user gave it.
  bool Name() {
    const size_t open = at_;
    const size_t copied = result_.json.size();
    const bool is_string = String();
    if (is_string && CanFollowMember(text_.substr(at_))) return true;
    if (result_.outcome == Outcome::kIncomplete) return false;

    const std::string_view rest = text_.substr(open + 1);
    // The name may go on past what is loaded.
    if (!text_is_all_ && rest.size() < kMaxRawNameBytes) return Stop(Outcome::kIncomplete);
    const size_t reach = RawNameReach(rest);
    const size_t length = RawNameLength(rest, reach);
    if (length == kNowhere) return reach == rest.size() ? Stop(Outcome::kIncomplete) : is_string;
    result_.json.resize(copied);
    result_.json += JsonString(rest.substr(0, length));
    result_.outcome = Outcome::kComplete;
    result_.repairs.emplace_back("repaired a name with unescaped quotes or other characters");
    at_ = open + length + 2;
    return true;
  }

  // How much of `rest` a name could take up. It may hold line feeds, but must not run on into the
  // next node or event, so the search ends with the line that has a key which follows every name.
  static size_t RawNameReach(std::string_view rest) {
    rest = rest.substr(0, kMaxRawNameBytes);
    for (size_t start = 0, end = 0; (end = rest.find('\n', start)) != kNowhere; start = end + 1) {
      const std::string_view line = rest.substr(start, end - start);
      for (const std::string_view key : {R"("op_schema")", R"("inputs": {"values")", R"("dur":)"}) {
        if (line.find(key) != kNowhere) return end;
      }
    }
    return rest.size();
  }

  // The offset of the quote before `reach` that closes the name, or kNowhere. A name may itself be
  // a JSON object, so a quote outside braces is preferred.
  static size_t RawNameLength(std::string_view rest, size_t reach) {
    size_t first = kNowhere;
    int braces = 0;
    for (size_t i = 0; i < reach; ++i) {
      braces += static_cast<int>(rest[i] == '{') - static_cast<int>(rest[i] == '}');
      if (rest[i] != '"' || !CanFollowMember(rest.substr(i + 1))) continue;
      if (braces <= 0) return i;
      first = std::min(first, i);
    }
    return first;
  }

  const std::string_view text_;
  const bool text_is_all_;
  const int max_depth_;
  const bool lenient_;
  size_t at_ = 0;
  RepairedJson result_;
};

}  // namespace

RepairedJson RepairJson(std::string_view text, bool text_is_all, int max_depth,
                        JsonDialect dialect) {
  return Repairer(text, text_is_all, max_depth, dialect).Run();
}

}  // namespace eagervm::trace
