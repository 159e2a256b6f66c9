#include "trace/files.h"

#include <fmt/format.h>
#include <unistd.h>
#include <zlib.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>

namespace eagervm::testing {
namespace {

template <typename T, typename Format>
std::string Join(const std::vector<T>& items, std::string_view separator, Format format) {
  std::string text;
  for (const T& item : items) {
    if (!text.empty()) text += separator;
    text += format(item);
  }
  return text;
}

std::string ListOf(const std::vector<Argument>& arguments, std::string Argument::* part) {
  return "[" + Join(arguments, ",", [part](const Argument& a) { return a.*part; }) + "]";
}

std::string Values(const std::vector<Argument>& arguments) {
  return ListOf(arguments, &Argument::value);
}

std::string Types(const std::vector<Argument>& arguments) {
  return "[" + Join(arguments, ",", [](const Argument& a) { return '"' + a.type + '"'; }) + "]";
}

std::string Nested(const std::vector<Argument>& arguments) {
  return fmt::format(R"({{"values": {}, "types": {}, "shapes": {}, "strides": {}}})",
                     Values(arguments), Types(arguments), ListOf(arguments, &Argument::shape),
                     ListOf(arguments, &Argument::strides));
}

std::string Document(std::string_view schema, std::string_view nodes) {
  return fmt::format("{{\"schema\": \"{}\", \"pid\": 1,\n\"nodes\": [\n{}\n], \"finish_ts\": 2}}\n",
                     schema, nodes);
}

}  // namespace

TempFile::TempFile(std::string_view content)
    : path_(std::filesystem::temp_directory_path() / "eagervm-test-XXXXXX") {
  const int descriptor = mkstemp(path_.data());
  if (descriptor < 0) throw std::runtime_error("cannot create " + path_);
  close(descriptor);
  if (!(std::ofstream(path_, std::ios::binary | std::ios::app) << content << std::flush)) {
    throw std::runtime_error("cannot write " + path_);
  }
}

TempFile::~TempFile() { std::remove(path_.c_str()); }

std::string ReadText(const std::string& path) {
  gzFile file = gzopen(path.c_str(), "rb");
  if (file == nullptr) throw std::runtime_error("cannot open " + path);
  std::string text;
  std::array<char, 4096> block{};
  for (int n = 0; (n = gzread(file, block.data(), block.size())) > 0;) text.append(block.data(), n);
  gzclose(file);
  return text;
}

std::string Gzip(std::string_view text) {
  constexpr int kGzipHeader = 16;
  z_stream zlib{};
  deflateInit2(&zlib, Z_DEFAULT_COMPRESSION, Z_DEFLATED, MAX_WBITS + kGzipHeader, MAX_MEM_LEVEL,
               Z_DEFAULT_STRATEGY);
  std::string out(deflateBound(&zlib, text.size()), '\0');
  zlib.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(text.data()));
  zlib.avail_in = text.size();
  zlib.next_out = reinterpret_cast<Bytef*>(out.data());
  zlib.avail_out = out.size();
  deflate(&zlib, Z_FINISH);
  out.resize(zlib.total_out);
  deflateEnd(&zlib);
  return out;
}

std::string ReplaceAll(std::string text, std::string_view from, std::string_view to) {
  if (!Contains(text, from)) throw std::runtime_error(fmt::format("no '{}' to replace", from));
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

Argument Tensor(int storage, const std::string& device, int elements) {
  return {fmt::format("[99,{},0,{},4,\"{}\"]", storage, elements, device), "Tensor(float)"};
}

Argument List(const std::vector<Argument>& items) {
  return {Values(items),
          "GenericList[" + Join(items, ",", [](const Argument& a) { return a.type; }) + "]",
          ListOf(items, &Argument::shape), ListOf(items, &Argument::strides)};
}

std::string TraceText(const std::vector<Node>& nodes) {
  const auto format = [](const Node& n) {
    return fmt::format(R"({{"id": {}, "name": "{}", "ctrl_deps": 1,)"
                       "\n"
                       R"( "inputs": {}, "outputs": {},)"
                       "\n"
                       R"( "attrs": [{{"name": "rf_id", "value": {}}},)"
                       R"({{"name": "tid", "value": {}}},{{"name": "op_schema", "value": "{}"}},)"
                       R"({{"name": "kernel_backend", "value": "{}"}}]}})",
                       n.id, n.name, Nested(n.inputs), Nested(n.outputs), n.id, n.thread, n.schema,
                       n.backend);
  };
  return Document("1.1.1-chakra.0.0.4", Join(nodes, ",\n", format));
}

std::string FlatTraceText(const std::vector<Node>& nodes) {
  const auto format = [](const Node& n) {
    return fmt::format(R"({{"name": "{}", "id": {}, "parent": 1, "tid": {}, "op_schema": "{}",)"
                       "\n"
                       R"( "inputs": {}, "input_types": {},)"
                       "\n"
                       R"( "outputs": {}, "output_types": {}}})",
                       n.name, n.id, n.thread, n.schema, Values(n.inputs), Types(n.inputs),
                       Values(n.outputs), Types(n.outputs));
  };
  return Document("1.0.1", Join(nodes, ",\n", format));
}

}  // namespace eagervm::testing
