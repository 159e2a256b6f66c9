#include "trace/read/pytorch_node.h"

#include <fmt/format.h>

#include <array>
#include <limits>
#include <optional>

#include "status_macros.h"
#include "trace/read/json_value.h"
#include "trace/text.h"

namespace eagervm::trace {
namespace {

using simdjson::SUCCESS;
using simdjson::dom::array;
using simdjson::dom::element;
using simdjson::dom::object;

struct ArgumentFields {
  std::optional<element> values, types, shapes, strides;
};

// Schema 1.0.1 has all of these as keys of the node. Later ones keep the types with the values
// and move the scalars into "attrs".
struct Fields {
  std::optional<element> id, name, tid, rf_id, op_schema, kernel_backend, pg_name, attrs;
  ArgumentFields inputs, outputs;
};

absl::Status Wanted(std::string_view key, std::string_view kind) {
  return absl::InvalidArgumentError(fmt::format("\"{}\" is missing or is not {}", key, kind));
}

template <typename T>
bool Get(const std::optional<element>& field, T& out) {
  return field.has_value() && field->get(out) == SUCCESS;
}

bool Get(const std::optional<element>& field, uint64_t& out) {
  return field.has_value() && GetWhole(*field, out);
}

// Ids are only compared, so a negative one may wrap around.
bool GetInteger(const std::optional<element>& field, uint64_t& out) {
  if (Get(field, out)) return true;
  int64_t negative = 0;
  if (!field.has_value() || !GetWhole(*field, negative)) return false;
  out = static_cast<uint64_t>(negative);
  return true;
}

std::optional<element>* Attribute(Fields& fields, std::string_view key) {
  if (key == "tid") return &fields.tid;
  if (key == "rf_id") return &fields.rf_id;
  if (key == "pg_name") return &fields.pg_name;
  if (key == "op_schema") return &fields.op_schema;
  if (key == "kernel_backend") return &fields.kernel_backend;
  return nullptr;
}

std::optional<element>* Key(Fields& fields, std::string_view key) {
  if (key == "id") return &fields.id;
  if (key == "name") return &fields.name;
  if (key == "attrs") return &fields.attrs;
  if (key == "inputs") return &fields.inputs.values;
  if (key == "outputs") return &fields.outputs.values;
  if (key == "input_types") return &fields.inputs.types;
  if (key == "output_types") return &fields.outputs.types;
  if (key == "input_shapes") return &fields.inputs.shapes;
  return Attribute(fields, key);
}

void Unnest(ArgumentFields& fields) {
  object members;
  if (!Get(fields.values, members)) return;
  fields = {};
  for (const auto [key, value] : members) {
    if (key == "values") fields.values = value;
    if (key == "types") fields.types = value;
    if (key == "shapes") fields.shapes = value;
    if (key == "strides") fields.strides = value;
  }
}

absl::Status FindFields(element json, Fields& fields) {
  object members;
  if (json.get(members) != SUCCESS) return absl::InvalidArgumentError("it is not an object");
  for (const auto [key, value] : members) {
    if (std::optional<element>* field = Key(fields, key)) *field = value;
  }
  Unnest(fields.inputs);
  Unnest(fields.outputs);
  if (!fields.attrs.has_value()) return absl::OkStatus();
  array attrs;
  if (!Get(fields.attrs, attrs)) return Wanted("attrs", "an array");
  for (const element attr : attrs) {
    std::string_view key;
    if (!Get(Member(attr, "name"), key)) return Wanted("attrs[].name", "a string");
    if (std::optional<element>* field = Attribute(fields, key)) *field = Member(attr, "value");
  }
  return absl::OkStatus();
}

// The largest number if it overflows.
uint64_t OffsetInBytes(const TensorValue& tensor, uint64_t elements) {
  uint64_t end = 0;
  const bool overflows = __builtin_add_overflow(tensor.offset, elements, &end) ||
                         __builtin_mul_overflow(end, tensor.element_size, &end);
  return overflows ? std::numeric_limits<uint64_t>::max() : end;
}

// The number of elements from a tensor's first to its last, if its layout is known and plausible.
std::optional<uint64_t> Extent(uint64_t elements, std::optional<element> shape,
                               std::optional<element> strides) {
  if (elements == 1) return 1;
  if (!strides.has_value()) return std::nullopt;
  ListCursor sizes(shape);
  ListCursor steps(strides);
  uint64_t product = 1;
  uint64_t extent = 1;
  while (const std::optional<element> dimension = sizes.Next()) {
    uint64_t size = 0;
    uint64_t stride = 0;
    if (!Get(dimension, size) || !Get(steps.Next(), stride) || size == 0 ||
        __builtin_mul_overflow(product, size, &product) ||
        __builtin_mul_overflow(size - 1, stride, &stride) ||
        __builtin_add_overflow(extent, stride, &extent)) {
      return std::nullopt;
    }
  }
  return product == elements ? std::optional(extent) : std::nullopt;
}

struct ArgumentJson {
  element value;
  std::optional<element> shape, strides;
};

bool HasEmptyDimension(std::optional<element> shape) {
  ListCursor sizes(shape);
  while (const std::optional<element> dimension = sizes.Next()) {
    if (uint64_t size = 0; Get(dimension, size) && size == 0) return true;
  }
  return false;
}

// Returns false if the value is not a tensor. Otherwise takes its element type from `type`.
bool AddTensor(const ArgumentJson& json, uint32_t argument, std::string_view& type,
               std::vector<NodeTensor>& tensors) {
  const std::optional<TensorValue> tensor = DecodeTensor(json.value);
  if (!tensor.has_value()) return false;
  const std::string_view element_type = TakeElementType(type);
  if (tensor->storage == 0) {
    const bool defined = !element_type.empty() && !element_type.starts_with("nullptr");
    if (defined && !HasEmptyDimension(json.shape)) {
      tensors.push_back({argument, tensor->id, kNoStorageDevice, 0, 0, /*bounded=*/false});
    }
    return true;
  }
  if (tensor->elements == 0) return true;  // All empty tensors may share one storage id.
  const std::optional<uint64_t> extent = Extent(tensor->elements, json.shape, json.strides);
  const uint64_t begin = OffsetInBytes(*tensor, 0);
  const uint64_t end = OffsetInBytes(*tensor, extent.value_or(tensor->elements));
  tensors.push_back(
      {argument, tensor->storage, tensor->device, begin, end, extent.has_value() && begin < end});
  return true;
}

void AddTensorsAtAnyDepth(const ArgumentJson& json, uint32_t argument, std::string_view& type,
                          NodeArguments& out) {
  // PyTorch writes this many entries of a longer list, and does not say that there were more.
  constexpr size_t kLongestList = 4097;
  array list;
  if (AddTensor(json, argument, type, out.tensors) || json.value.get(list) != SUCCESS) return;
  if (list.size() == kLongestList) out.has_cut_list = true;
  ListCursor shapes(json.shape);
  ListCursor strides(json.strides);
  for (const element item : list) {
    AddTensorsAtAnyDepth({item, shapes.Next(), strides.Next()}, argument, type, out);
  }
}

absl::Status DecodeArguments(std::string_view key, const ArgumentFields& fields,
                             NodeArguments& out) {
  if (!Get(fields.values, out.values) || !Get(fields.types, out.types)) {
    return Wanted(key, "a list of values with one type each");
  }
  out.tensors.clear();
  out.is_false.clear();
  out.has_cut_list = false;
  out.shapes = fields.shapes;
  out.has_strides = fields.strides.has_value();
  auto next_type = out.types.begin();
  ListCursor shapes(fields.shapes);
  ListCursor strides(fields.strides);
  for (const element value : out.values) {
    if (next_type == out.types.end()) return Wanted(key, "a list of values with one type each");
    const auto position = static_cast<uint32_t>(out.is_false.size());
    const ArgumentJson json = {value, shapes.Next(), strides.Next()};
    std::string_view type;
    if ((*next_type).get(type) != SUCCESS) return Wanted(key, "a list with types that are strings");
    ++next_type;
    if (type.starts_with("Tensor(")) {
      if (!AddTensor(json, position, type, out.tensors)) {
        return absl::InvalidArgumentError(fmt::format(
            "{}[{}] is not a tensor of the form [id, storage, offset, elements, size, device]", key,
            position));
      }
    } else if (type.find("Tensor") != std::string_view::npos) {
      AddTensorsAtAnyDepth(json, position, type, out);
    }
    bool flag = true;
    out.is_false.push_back(value.get(flag) == SUCCESS && !flag);
  }
  if (next_type != out.types.end()) return Wanted(key, "a list of values with one type each");
  return absl::OkStatus();
}

// Schema 1.1.0 has the group as an attribute, and 1.0.3 as an input [name, description].
std::string_view GroupOfComms(const Fields& fields) {
  std::string_view group;
  if (Get(fields.pg_name, group)) return group;
  ListCursor values(fields.inputs.values);
  ListCursor types(fields.inputs.types);
  while (const std::optional<element> value = values.Next()) {
    std::string_view type;
    if (Get(types.Next(), type) && type == "Tuple[String,String]" &&
        Get(ListCursor(value).Next(), group)) {
      return group;
    }
  }
  return {};
}

absl::Status Decode(element json, PyTorchNode& node) {
  Fields fields;
  EAGERVM_TRY(FindFields(json, fields));
  if (!Get(fields.name, node.name)) return Wanted("name", "a string");
  if (!Get(fields.id, node.id)) return Wanted("id", "a whole number");
  std::string_view backend;
  if (fields.kernel_backend.has_value() && !Get(fields.kernel_backend, backend)) {
    return Wanted("kernel_backend", "a string");
  }
  if (!Get(fields.op_schema, node.schema)) return Wanted("op_schema", "a string");
  node.is_operator = !node.schema.empty() || !backend.empty();
  node.group = {};
  if (!node.is_operator) {
    if (node.name == "record_param_comms" && GetInteger(fields.tid, node.thread)) {
      node.group = GroupOfComms(fields);
    } else if (node.name == kSubclassLabel && !GetInteger(fields.tid, node.thread)) {
      return Wanted("tid", "a whole number");
    }
    return absl::OkStatus();
  }
  if (!Get(fields.rf_id, node.record_id)) node.record_id = 0;
  if (!GetInteger(fields.tid, node.thread)) return Wanted("tid", "a whole number");
  EAGERVM_TRY(DecodeArguments("inputs", fields.inputs, node.inputs));
  return DecodeArguments("outputs", fields.outputs, node.outputs);
}

}  // namespace

std::optional<TensorValue> DecodeTensor(element json) {
  array parts;
  if (json.get(parts) != SUCCESS || parts.size() != 6) return std::nullopt;
  std::array<uint64_t, 5> numbers{};
  auto part = parts.begin();
  for (uint64_t& number : numbers) {
    if (!GetInteger(*part, number)) return std::nullopt;
    ++part;
  }
  std::string_view device;
  if ((*part).get(device) != SUCCESS) return std::nullopt;
  return TensorValue{numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], device};
}

std::string_view TakeElementType(std::string_view& type) {
  constexpr std::string_view kOpen = "Tensor(";
  const size_t open = type.find(kOpen);
  const size_t close = type.find(')', open);
  if (close == std::string_view::npos) return type = {};
  const std::string_view element_type = type.substr(0, close).substr(open + kOpen.size());
  type.remove_prefix(close + 1);
  return element_type;
}

absl::Status DecodeNode(element json, PyTorchNode& node) {
  node.name = {};
  const absl::Status status = Decode(json, node);
  if (status.ok()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      fmt::format("in {}: {}", node.name.empty() ? "a node" : "node " + Excerpt(node.name),
                  std::string(status.message())));
}

}  // namespace eagervm::trace
