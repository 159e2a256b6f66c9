#include "trace/read/pytorch_supplement.h"

#include <fmt/format.h>

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "trace/read/json_value.h"

namespace eagervm::trace {
namespace {

// `index` counts the tensors of a list, and is empty for an argument that is one tensor.
void AddInputs(std::string_view name, simdjson::dom::element value,
               std::optional<simdjson::dom::element> shape, std::string_view& type,
               std::optional<size_t>& index, Supplement& supplement) {
  simdjson::dom::array list;
  if (value.get(list) != simdjson::SUCCESS) return;
  if (const std::optional<TensorValue> tensor = DecodeTensor(value)) {
    Supplement::Input input = {index ? fmt::format("{}[{}]", name, (*index)++) : std::string(name),
                               std::string(TakeElementType(type)),
                               {}};
    if (!shape || !GetWholeList(*shape, input.shape)) input.shape.clear();
    if (tensor->storage != 0 || !input.shape.empty()) supplement.inputs.push_back(std::move(input));
    return;
  }
  if (!index) index = 0;
  ListCursor shapes(shape);
  for (const simdjson::dom::element item : list) {
    AddInputs(name, item, shapes.Next(), type, index, supplement);
  }
}

}  // namespace

Supplement SupplementOf(const NodeArguments& inputs, const OperatorSchema& schema) {
  Supplement supplement;
  std::set<std::string> attributes;
  auto next_type = inputs.types.begin();
  ListCursor shapes(inputs.shapes);
  size_t position = 0;
  for (const simdjson::dom::element value : inputs.values) {
    const std::string name = schema.ParameterName(position++);
    std::string_view type = (*next_type++).get_string().value_unsafe();
    const std::optional<simdjson::dom::element> shape = shapes.Next();
    if (type.find("Tensor") != std::string_view::npos) {
      std::optional<size_t> index;
      AddInputs(name, value, shape, type, index, supplement);
    } else if (type != "None" && type != "Object" && attributes.insert(name).second) {
      Supplement::Attribute attribute = {name, {}};
      if (GetAttribute(value, attribute)) supplement.attributes.push_back(std::move(attribute));
    }
  }
  return supplement;
}

}  // namespace eagervm::trace
