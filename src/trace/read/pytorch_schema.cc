#include "trace/read/pytorch_schema.h"

#include <algorithm>
#include <array>

namespace eagervm::trace {
namespace {

constexpr std::array<std::string_view, 9> kMetadataOnly = {
    "aten::record_stream", "aten::detach_",        "aten::t_",
    "aten::transpose_",    "aten::squeeze_",       "aten::unsqueeze_",
    "aten::as_strided_",   "aten::requires_grad_", "aten::set_"};

constexpr std::array<std::string_view, 10> kViewsOfSparseTensor = {
    "aten::_values",      "aten::values",      "aten::_indices",     "aten::indices",
    "aten::crow_indices", "aten::col_indices", "aten::ccol_indices", "aten::row_indices",
    "aten::detach",       "aten::alias"};

bool Contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// The parameters as "Type name", without their defaults and without the keyword marker "*".
std::vector<std::string_view> Parameters(std::string_view schema) {
  std::vector<std::string_view> parameters;
  const size_t open = schema.find('(');
  if (open == std::string_view::npos) return parameters;
  size_t start = open + 1;
  int depth = 1;
  char quote = 0;  // A default may be a string, which may hold brackets and commas.
  for (size_t i = start; i < schema.size() && depth > 0; ++i) {
    const char c = schema[i];
    if (quote != 0) {
      if (c == '\\') ++i;
      if (c == quote) quote = 0;
      continue;
    }
    if (c == '"' || c == '\'') quote = c;
    if (c == '(' || c == '[') ++depth;
    if (c == ')' || c == ']') --depth;
    if (depth == 0 || (depth == 1 && c == ',')) {
      std::string_view parameter = schema.substr(start, i - start);
      parameter = parameter.substr(0, parameter.find('='));
      while (parameter.starts_with(' ')) parameter.remove_prefix(1);
      while (parameter.ends_with(' ')) parameter.remove_suffix(1);
      if (!parameter.empty() && parameter != "*") parameters.push_back(parameter);
      start = i + 1;
    }
  }
  return parameters;
}

}  // namespace

OperatorSchema::OperatorSchema(std::string_view name, std::string_view schema)
    : has_schema_(!schema.empty()),
      metadata_only_(std::find(kMetadataOnly.begin(), kMetadataOnly.end(), name) !=
                     kMetadataOnly.end()),
      views_sparse_tensor_(std::ranges::count(kViewsOfSparseTensor, name) > 0),
      stays_within_arguments_(has_schema_ && !Contains(name, "as_strided")) {
  // Batch norm updates its running statistics without declaring it.
  const bool updates_statistics =
      !Contains(name, "backward") && !Contains(name, "no_training") && !Contains(name, "no_update");
  bool annotated = false;
  for (const std::string_view parameter : Parameters(schema)) {
    const std::string_view identifier = parameter.substr(parameter.rfind(' ') + 1);
    names_.emplace_back(identifier);
    if (identifier == "training" || identifier == "use_input_stats") {
      training_flags_.push_back(static_cast<uint32_t>(mutation_.size()));
    }
    if (Contains(parameter, "!")) {
      annotated = true;
      mutation_.push_back(Mutation::kAlways);
    } else if (updates_statistics &&
               (identifier == "running_mean" || identifier == "running_var")) {
      mutation_.push_back(Mutation::kWhenTraining);
    } else {
      mutation_.push_back(Mutation::kNever);
    }
  }
  // c10d operators annotate nothing; only the trailing underscore says that they work in place.
  if (!annotated && !mutation_.empty() && name.ends_with('_') && !name.ends_with("__")) {
    mutation_[0] = Mutation::kAlways;
  }
}

std::string OperatorSchema::ParameterName(size_t position) const {
  return position < names_.size() ? names_[position] : "arg" + std::to_string(position);
}

bool OperatorSchema::Mutates(uint32_t position, const std::vector<bool>& is_false) const {
  if (!has_schema_) return true;
  if (position >= mutation_.size()) return false;
  if (mutation_[position] != Mutation::kWhenTraining)
    return mutation_[position] == Mutation::kAlways;
  return std::none_of(training_flags_.begin(), training_flags_.end(),
                      [&](uint32_t flag) { return flag < is_false.size() && is_false[flag]; });
}

}  // namespace eagervm::trace
