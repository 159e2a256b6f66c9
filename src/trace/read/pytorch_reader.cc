#include "trace/read/pytorch_reader.h"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <optional>
#include <utility>

#include "status_macros.h"
#include "trace/read/json_stream.h"
#include "trace/read/json_value.h"
#include "trace/read/pytorch_import.h"
#include "trace/read/pytorch_node.h"
#include "trace/text.h"

namespace eagervm::trace {
namespace {

using Version = std::array<unsigned, 3>;

// Even a patch release has changed the layout (1.0.1 to 1.0.2), so no later one is assumed to fit.
constexpr Version kNewestSchema = {1, 1, 1};

// Reads the start of "1.1.1-chakra.0.0.4".
std::optional<Version> ParseVersion(std::string_view text) {
  Version version{};
  for (unsigned& part : version) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), part);
    if (error != std::errc()) return std::nullopt;
    text.remove_prefix(end - text.data());
    if (!text.starts_with('.')) break;
    text.remove_prefix(1);
  }
  return version;
}

class PyTorchReader {
 public:
  PyTorchReader(Input& input, const ReadOptions& options)
      : input_(input), json_(input), import_(input, options) {}

  absl::StatusOr<Trace> Read(PyTorchRun& run) && {
    while (json_.NextKey()) EAGERVM_TRY(ReadMember());
    EAGERVM_TRY(CheckWhole());
    Trace trace = std::move(import_).Finish(run);
    run.process = process_;
    if (trace.instructions.empty()) input_.Warn(0, "the trace holds no operators");
    trace.format = "PyTorch execution trace";
    if (schema_.has_value()) trace.format += ", schema " + Printable(schema_->substr(0, 40));
    return trace;
  }

 private:
  absl::Status ReadMember() {
    if (json_.key() == "nodes") return ReadNodes();
    if (!json_.ReadValue()) return absl::OkStatus();
    if (int64_t id = 0; json_.key() == "pid" && GetWhole(json_.value(), id)) process_ = id;
    return json_.key() == "schema" ? CheckSchema() : absl::OkStatus();
  }

  absl::Status CheckSchema() {
    std::string_view text;
    const bool is_string = json_.value().get(text) == simdjson::SUCCESS;
    const std::optional<Version> version = is_string ? ParseVersion(text) : std::nullopt;
    if (!version.has_value()) {
      return input_.Error(json_.line(),
                          "not a PyTorch execution trace: \"schema\" is not a version number");
    }
    if (*version > kNewestSchema) {
      return input_.Error(
          json_.line(),
          fmt::format("schema {} is newer than {}.{}.{}, the newest supported", Excerpt(text),
                      kNewestSchema[0], kNewestSchema[1], kNewestSchema[2]),
          absl::StatusCode::kUnimplemented);
    }
    schema_ = text;
    return absl::OkStatus();
  }

  absl::Status ReadNodes() {
    if (std::exchange(has_nodes_, true)) {
      return input_.Error(json_.line(), "\"nodes\" appears twice");
    }
    if (!json_.EnterArray()) return absl::OkStatus();
    PyTorchNode node;
    while (json_.NextElement()) {
      if (!bad_node_.ok()) continue;
      if (const absl::Status status = DecodeNode(json_.value(), node); !status.ok()) {
        bad_node_ = input_.Error(json_.line(), std::string(status.message()));
        // A "schema" further on may show that the real cause is a newer version.
        if (schema_.has_value()) return bad_node_;
        continue;
      }
      ++nodes_;
      if (node.is_operator) has_operators_ = true;
      import_.Add(node, json_.line());
    }
    return absl::OkStatus();
  }

  absl::Status CheckWhole() {
    EAGERVM_TRY(json_.status());
    if (json_.stopped_early() && nodes_ == 0 && bad_node_.ok()) {
      return input_.Error(input_.Line(), "the file stops before its first complete node");
    }
    if (!has_nodes_)
      return input_.FileError(
          R"(not a trace: it has no "nodes" (PyTorch) and no "format" (native))");
    if (!schema_.has_value() && !has_operators_) {
      return input_.FileError("not a PyTorch execution trace: it has no \"schema\"");
    }
    EAGERVM_TRY(bad_node_);
    if (json_.stopped_early()) {
      input_.Warn(input_.Line(),
                  fmt::format("the file stops early; kept every complete node ({})", nodes_));
    } else if (input_.cut_short()) {
      input_.Warn(0, "the gzip data stops early, so its checksum was not verified");
    }
    return absl::OkStatus();
  }

  Input& input_;
  JsonStream json_;
  PyTorchImport import_;
  std::optional<std::string> schema_;
  std::optional<int64_t> process_;
  absl::Status bad_node_;  // The first one.
  uint64_t nodes_ = 0;
  bool has_nodes_ = false;
  bool has_operators_ = false;
};

}  // namespace

absl::StatusOr<Trace> ReadPyTorchTrace(Input& input, const ReadOptions& options, PyTorchRun& run) {
  return PyTorchReader(input, options).Read(run);
}

}  // namespace eagervm::trace
