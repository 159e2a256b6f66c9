#include "trace/json_writer.h"

#include <cmath>
#include <new>

#include "trace/text.h"

// RapidJSON 1.1 adds to a null pointer to see whether its stack has room, which clang's UBSan
// reports.
#ifdef __clang__
#pragma clang attribute push([[clang::no_sanitize("pointer-overflow")]], apply_to = function)
#endif
#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>
#ifdef __clang__
#pragma clang attribute pop
#endif

namespace eagervm::trace {

// RapidJSON does not check whether an allocation has failed.
struct CheckedAllocator : rapidjson::CrtAllocator {
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): RapidJSON calls it by name.
  void* Realloc(void* memory, size_t old_size, size_t new_size) {
    void* const moved = CrtAllocator::Realloc(memory, old_size, new_size);
    if (moved == nullptr && new_size != 0) throw std::bad_alloc();
    return moved;
  }
};

namespace {

using Buffer = rapidjson::GenericStringBuffer<rapidjson::ASCII<>, CheckedAllocator>;
using Writer = rapidjson::Writer<Buffer, rapidjson::UTF8<>, rapidjson::ASCII<>, CheckedAllocator>;

void WriteString(Writer& writer, std::string_view text) {
  const std::string valid = ValidUtf8(text);
  writer.String(valid.c_str(), static_cast<rapidjson::SizeType>(valid.size()));
}

}  // namespace

struct JsonWriter::State {
  Numbers numbers = Numbers::kExact;
  Buffer buffer;
  Writer writer{buffer};
};

JsonWriter::JsonWriter(Numbers numbers) : state_(std::make_unique<State>()) {
  state_->numbers = numbers;
  BeginObject();
}
JsonWriter::JsonWriter(JsonWriter&&) noexcept = default;
JsonWriter& JsonWriter::operator=(JsonWriter&&) noexcept = default;
JsonWriter::~JsonWriter() = default;

void JsonWriter::Key(std::string_view key) { WriteString(state_->writer, key); }
void JsonWriter::Null() { state_->writer.Null(); }
void JsonWriter::Flag(bool value) { state_->writer.Bool(value); }
void JsonWriter::Signed(int64_t value) { state_->writer.Int64(value); }
void JsonWriter::Unsigned(uint64_t value) { state_->writer.Uint64(value); }
void JsonWriter::Text(std::string_view text) { WriteString(state_->writer, text); }
void JsonWriter::BeginObject() { state_->writer.StartObject(); }
void JsonWriter::EndObject() { state_->writer.EndObject(); }
void JsonWriter::BeginList() { state_->writer.StartArray(); }
void JsonWriter::EndList() { state_->writer.EndArray(); }

void JsonWriter::Number(double value) {
  if (state_->numbers == Numbers::kThreeDecimals) value = std::round(value * 1000) / 1000;
  if (!std::isfinite(value)) return Null();
  if (value == std::floor(value) && std::abs(value) <= 0x1p53) {
    return Signed(static_cast<int64_t>(value));
  }
  state_->writer.Double(value);
}

void JsonWriter::AddReal(std::string_view key, double value) {
  Key(key);
  state_->writer.Double(value);
}

std::string JsonWriter::Finish() {
  EndObject();
  std::string text(state_->buffer.GetString(), state_->buffer.GetSize());
  state_->buffer.Clear();
  state_->writer.Reset(state_->buffer);
  BeginObject();
  return text;
}

std::string JsonString(std::string_view text) {
  Buffer buffer;
  Writer writer(buffer);
  WriteString(writer, text);
  return {buffer.GetString(), buffer.GetSize()};
}

}  // namespace eagervm::trace
