// The one place where JSON is written: traces, timelines and the tools' reports.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace eagervm::trace {

// Writes one JSON object after another, through RapidJSON. The text is ASCII, so it is safe on a
// terminal, and bytes that are not UTF-8 become U+FFFD. Not thread-safe.
class JsonWriter {
 public:
  enum class Numbers { kExact, kThreeDecimals };

  explicit JsonWriter(Numbers numbers = Numbers::kExact);
  JsonWriter(JsonWriter&&) noexcept;
  JsonWriter& operator=(JsonWriter&&) noexcept;
  ~JsonWriter();

  // Adds a member to the innermost open object.
  template <class T>
  JsonWriter& Add(std::string_view key, const T& value) {
    Key(key);
    Value(value);
    return *this;
  }

  // Adds a member that is a list. `write_items` calls Value for each item.
  template <std::invocable WriteItems>
  JsonWriter& AddList(std::string_view key, const WriteItems& write_items) {
    Key(key);
    BeginList();
    write_items();
    EndList();
    return *this;
  }

  // Writes a flag, a number, text, an optional or a range of those. A function stands for an
  // object, whose members it adds. An empty optional and a number that is not finite are null.
  template <class T>
  void Value(const T& value) {
    if constexpr (std::same_as<T, std::nullopt_t>) {
      Null();
    } else if constexpr (std::same_as<T, bool>) {
      Flag(value);
    } else if constexpr (std::signed_integral<T>) {
      Signed(value);
    } else if constexpr (std::unsigned_integral<T>) {
      Unsigned(value);
    } else if constexpr (std::floating_point<T>) {
      Number(value);
    } else if constexpr (std::convertible_to<T, std::string_view>) {
      Text(value);
    } else if constexpr (requires { value.has_value(); }) {
      value.has_value() ? Value(*value) : Null();
    } else if constexpr (std::invocable<T>) {
      BeginObject();
      value();
      EndObject();
    } else {
      BeginList();
      for (const auto& item : value) Value(item);
      EndList();
    }
  }

  // Adds a finite number exactly, in a form that no reader takes for an integer.
  void AddReal(std::string_view key, double value);

  // Returns the object, on one line and without a line feed, and begins the next.
  std::string Finish();

 private:
  struct State;

  void Key(std::string_view key);
  void Null();
  void Flag(bool value);
  void Signed(int64_t value);
  void Unsigned(uint64_t value);
  void Number(double value);
  void Text(std::string_view text);
  void BeginObject();
  void EndObject();
  void BeginList();
  void EndList();

  std::unique_ptr<State> state_;
};

// `text` as a JSON string, quotes included.
std::string JsonString(std::string_view text);

}  // namespace eagervm::trace
