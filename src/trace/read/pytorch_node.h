// One node of a PyTorch execution trace, in the terms that all schemas share.
#pragma once

#include <simdjson.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace eagervm::trace {

// A tensor as the file gives it: [id, storage, offset, elements, element size, device].
struct TensorValue {
  uint64_t id;
  uint64_t storage;
  uint64_t offset;
  uint64_t elements;
  uint64_t element_size;
  std::string_view device;
};

std::optional<TensorValue> DecodeTensor(simdjson::dom::element json);

// Removes the first "Tensor(float)" from a type such as "GenericList[Tensor(float),Tensor(int)]",
// and gives its "float". Empty if there is none.
std::string_view TakeElementType(std::string_view& type);

// PyTorch records no storage for a sparse or an opaque tensor. Such a tensor is given this device,
// and its own id stands for its storage.
inline constexpr std::string_view kNoStorageDevice = "(no storage)";

// The label around the Python code of a tensor subclass.
inline constexpr std::string_view kSubclassLabel = "PythonSubclass";

// A tensor that has elements.
struct NodeTensor {
  uint32_t argument;  // Its position among the node's inputs or outputs; a list is one position.
  uint64_t storage;   // PyTorch reuses these ids, and they are unique only within a device.
  std::string_view device;
  // The bytes from its first element to its last. Unless `bounded`, they are a guess that takes it
  // for contiguous, with the largest number for an `end` that overflows.
  uint64_t begin;
  uint64_t end;
  bool bounded;
};

struct NodeArguments {
  std::vector<NodeTensor> tensors;
  std::vector<bool> is_false;  // For each position, whether its value is `false`.
  simdjson::dom::array values;
  simdjson::dom::array types;  // One string for each value.
  std::optional<simdjson::dom::element> shapes;
  bool has_strides = false;
  bool has_cut_list = false;  // A list of tensors may have lost its end.
};

// Views point into the JSON that the node was decoded from.
struct PyTorchNode {
  uint64_t id = 0;
  std::string_view name;
  std::string_view group;  // The process group, if this is a label that names one.
  uint64_t thread = 0;     // Decoded for such a label, kSubclassLabel and an operator.
  // Otherwise it is a label (a thread, an annotation), and the fields below are not decoded.
  bool is_operator = false;
  uint64_t record_id = 0;   // 0 if it has none.
  std::string_view schema;  // Empty for a compiled kernel.
  NodeArguments inputs;
  NodeArguments outputs;
};

// Overwrites `node`, reusing its memory. The layout is told from the node itself, since the
// file's "schema" may come after its nodes. An error names no file or line.
absl::Status DecodeNode(simdjson::dom::element json, PyTorchNode& node);

}  // namespace eagervm::trace
