#include "trace/read/pytorch_import.h"

#include <algorithm>
#include <array>
#include <set>
#include <string_view>
#include <tuple>

#include "trace/read/json_value.h"
#include "trace/read/pytorch_supplement.h"
#include "trace/read/supplement_table.h"

namespace eagervm::trace {
namespace {

bool WaitsOnHost(std::string_view name) {
  return name == "aten::item" || name == "aten::_local_scalar_dense" || name == "aten::is_nonzero";
}

bool IsSparseView(const PyTorchNode& node, const OperatorSchema& schema) {
  return schema.views_sparse_tensor() && node.inputs.tensors.size() == 1 &&
         node.inputs.tensors[0].device == kNoStorageDevice && node.outputs.tensors.size() == 1;
}

// The other end of a send or a receive.
uint32_t PeerOf(const PyTorchNode& node, const OperatorSchema& schema) {
  if (node.name != "c10d::send" && node.name != "c10d::recv_") return kNone;
  size_t position = 0;
  for (const simdjson::dom::element value : node.inputs.values) {
    const std::string name = schema.ParameterName(position++);
    uint64_t peer = 0;
    if ((name == "dst" || name == "src") && GetWhole(value, peer) && peer < kNone) return peer;
  }
  return kNone;
}

}  // namespace

void PyTorchImport::Add(const PyTorchNode& node, uint64_t line) {
  last_id_ = std::max(last_id_, node.id);
  if (!options_.profile.empty()) {
    const uint32_t name = node_names_.Number(node.name);
    node_ids_.resize(node_names_.size());
    node_ids_[name].push_back(node.id);
  }
  if (node.is_operator) {
    AddOperator(node, line);
  } else if (!node.group.empty()) {
    Thread& thread = threads_[node.thread];
    thread.group_id = node.id;
    thread.group = names_.Number(node.group);
  } else if (node.name == kSubclassLabel) {
    threads_[node.thread].subclass_id = node.id;
  } else {
    steps_.AddLabel(node.name, node.id, last_id_);
  }
}

void PyTorchImport::AddOperator(const PyTorchNode& node, uint64_t line) {
  // Ids are given on entry and nodes are written on exit, so this operator encloses exactly the
  // earlier ones of its thread that have a larger id. The file's parent links would say the same,
  // but gloo's threads corrupt them.
  Thread& thread = threads_[node.thread];
  auto first_inner = thread.outermost.end();
  while (first_inner != thread.outermost.begin() && first_inner[-1].id > node.id) --first_inner;
  const std::span<const Operator> inner(first_inner, thread.outermost.end());
  if (node.name.starts_with("c10d::")) {
    thread.collective_end = std::max(thread.collective_end, node.id + 1);
  }
  if (node.inputs.has_strides) has_strides_ = true;
  const uint32_t name = names_.Number(node.name);
  const OperatorSchema& schema = SchemaOf(node, name);
  const bool collective = thread.collective_end > node.id;
  const bool wants_shapes = !options_.profile.empty() && node.inputs.shapes.has_value();
  Operator op = {.id = node.id,
                 .line = line,
                 .record_id = node.record_id,
                 .shapes = wants_shapes ? ShapesFingerprint(*node.inputs.shapes) : 0,
                 .name = name,
                 .schema = schema_texts_.Number(node.schema),
                 .group = collective && thread.group_id > node.id ? thread.group : kNone,
                 .peer = PeerOf(node, schema),
                 .collective = collective,
                 .fits_schema = schema.Fits(node.inputs.is_false.size()),
                 .has_cut_list = node.inputs.has_cut_list || node.outputs.has_cut_list,
                 .is_sparse_view = IsSparseView(node, schema),
                 .operands = Operands(node, schema),
                 .supplement = options_.supplements
                                   ? std::make_unique<Supplement>(SupplementOf(node.inputs, schema))
                                   : nullptr};

  // A wrapper tensor, such as a DTensor, has no memory of its own. The operators that run on its
  // behalf name the real tensors.
  op.is_wrapped = !inner.empty() && (thread.subclass_id > node.id ||
                                     std::ranges::any_of(inner, &Operator::is_wrapped) ||
                                     CallsItselfOnOtherTensors(op, inner));
  if (op.is_wrapped) {
    op.operands = OperandsOfAll(inner);
  } else if (!schema.metadata_only()) {
    AddUndeclaredWrites(op, inner);
    // The values decide what is a view, because reshape, to and contiguous only sometimes copy.
    const auto is_read = [](const Operand& operand) { return operand.role == Role::kInput; };
    if (!node.outputs.tensors.empty() && std::ranges::all_of(op.operands, is_read))
      op.operands = {};
  }
  const uint32_t host = devices_.Find("cpu");
  op.uses_host_memory = std::ranges::any_of(
      op.operands, [&](const Operand& operand) { return operand.address.second == host; });
  thread.outermost.erase(first_inner, thread.outermost.end());
  thread.outermost.push_back(std::move(op));
}

bool PyTorchImport::CallsItselfOnOtherTensors(const Operator& op, std::span<const Operator> inner) {
  const auto is_same = [&](const Operator& other) {
    return other.name == op.name && other.schema == op.schema;
  };
  if (std::ranges::none_of(inner, is_same)) return false;
  return std::ranges::any_of(OperandsOfAll(inner), [&](const Operand& operand) {
    return operand.role != Role::kOutput &&
           !std::ranges::binary_search(op.operands, operand.address, {}, &Operand::address);
  });
}

std::vector<PyTorchImport::Operand> PyTorchImport::OperandsOfAll(std::span<const Operator> inner) {
  std::vector<Operand> operands;
  std::set<Address> fresh;
  for (const Operator& op : inner) {
    for (const Operand& operand : op.operands) {
      if (fresh.contains(operand.address)) continue;
      if (operand.role == Role::kOutput) fresh.insert(operand.address);
      operands.push_back(operand);
    }
  }
  return operands;
}

// An operator writes what those within it write, whatever its schema says.
void PyTorchImport::AddUndeclaredWrites(Operator& op, std::span<const Operator> inner) {
  std::vector<Operand> writes;
  for (const Operator& other : inner) {
    for (const Operand& operand : other.operands) {
      if (operand.role != Role::kMutated) continue;
      const auto own =
          std::ranges::lower_bound(op.operands, operand.address, {}, &Operand::address);
      if (own != op.operands.end() && own->address == operand.address &&
          own->role == Role::kInput) {
        writes.push_back(operand);
      }
    }
  }
  if (writes.empty()) return;
  op.operands.insert(op.operands.end(), writes.begin(), writes.end());
  Merge(op.operands);
}

const OperatorSchema& PyTorchImport::SchemaOf(const PyTorchNode& node, uint32_t name) {
  const std::pair key(name, schema_texts_.Number(node.schema));
  return schemas_.try_emplace(key, node.name, node.schema).first->second;
}

std::vector<PyTorchImport::Operand> PyTorchImport::Operands(const PyTorchNode& node,
                                                            const OperatorSchema& schema) {
  if (schema.metadata_only()) return {};
  std::vector<Operand> operands;
  operands.reserve(node.inputs.tensors.size() + node.outputs.tensors.size());
  const bool ranges = options_.byte_ranges && schema.stays_within_arguments();
  const auto add = [&](const NodeTensor& tensor, Role role) {
    const bool bounded = ranges && tensor.bounded;
    operands.push_back({.address = {tensor.storage, devices_.Number(tensor.device)},
                        .role = role,
                        .begin = bounded ? tensor.begin : 0,
                        .end = bounded ? tensor.end : Access::kEnd,
                        .bytes = tensor.end});
  };
  for (const NodeTensor& tensor : node.inputs.tensors) {
    add(tensor,
        schema.Mutates(tensor.argument, node.inputs.is_false) ? Role::kMutated : Role::kInput);
  }
  for (const NodeTensor& tensor : node.outputs.tensors) add(tensor, Role::kOutput);
  Merge(operands);
  return operands;
}

void PyTorchImport::Merge(std::vector<Operand>& operands) {
  std::sort(operands.begin(), operands.end());
  size_t kept = 0;
  size_t first = 0;  // The first one kept of the current address. It takes the largest size.
  for (Operand operand : operands) {
    if (kept == 0 || operands[first].address != operand.address) {
      // Nothing came before a fresh storage, so all of it counts as written.
      if (operand.role == Role::kOutput) {
        operand.begin = 0;
        operand.end = Access::kEnd;
      }
      first = kept;
      operands[kept++] = operand;
      continue;
    }
    operands[first].bytes = std::max(operands[first].bytes, operand.bytes);
    if (operand.role == Role::kOutput) {
      if (operands[first].role != Role::kMutated) continue;
      operand.role = Role::kMutated;  // `resize_` returns more than it was given.
    }
    const auto covers = [&](const Operand& other) {
      return other.role <= operand.role && other.begin <= operand.begin && operand.end <= other.end;
    };
    if (!covers(operands[first]) && !covers(operands[kept - 1])) operands[kept++] = operand;
  }
  operands.resize(kept);
}

Trace PyTorchImport::Finish(PyTorchRun& run) && {
  const std::vector<Operator*> operators = SortedOperators();
  Trace trace;
  trace.names = std::move(names_).Texts();
  trace.instructions.reserve(operators.size());
  SupplementTable supplements;
  std::vector<uint64_t> ids;
  ids.reserve(operators.size());
  for (Operator* op : operators) {
    if (!ids.empty() && ids.back() == op->id) {
      input_.Warn(op->line, "an operator repeats another's id; kept both");
    }
    if (!op->fits_schema) {
      input_.Warn(op->line, "an operator's inputs do not match its schema; a write may be missed");
    }
    ids.push_back(op->id);
    trace.instructions.push_back(
        {.name = op->name,
         .collective = op->collective,
         .host_wait = WaitsOnHost(trace.names[op->name]),
         .group = op->group,
         .peer = op->peer,
         .supplement = op->supplement ? supplements.Add(std::move(*op->supplement)) : kNone});
  }
  trace.supplements = std::move(supplements).Supplements();
  AssignStorages(operators, trace);
  OrderAroundCutLists(operators, trace);
  for (Instruction& instruction : trace.instructions) {
    // This is the order of a native trace, so that converting one changes nothing.
    std::ranges::sort(instruction.accesses, {}, [](const Access& access) {
      return std::tuple(access.use, access.storage, access.begin, access.end);
    });
  }
  steps_.Assign(ids, trace.instructions);
  if (options_.byte_ranges && !has_strides_ && !operators.empty()) {
    input_.Warn(0, "the trace has no strides, so its tensors stand for their whole storages");
  }
  if (!options_.profile.empty()) DescribeRun(operators, trace, run);
  return trace;
}

std::vector<PyTorchImport::Operator*> PyTorchImport::SortedOperators() {
  std::vector<Operator*> operators;
  for (auto& [id, thread] : threads_) {
    for (Operator& op : thread.outermost) operators.push_back(&op);
  }
  // The threads come in no fixed order, so repeated ids need a tie-break.
  std::sort(operators.begin(), operators.end(), [](const Operator* a, const Operator* b) {
    return std::tie(a->id, a->line, a->name, a->operands) <
           std::tie(b->id, b->line, b->name, b->operands);
  });
  return operators;
}

void PyTorchImport::AssignStorages(const std::vector<Operator*>& operators, Trace& trace) {
  constexpr std::array<Use, 3> kUseOfRole = {Use::kWrite, Use::kRead, Use::kOverwrite};
  absl::flat_hash_map<Address, StorageId> latest;
  const auto storage_of = [&](const Operand& operand) {
    // An address is reused after its storage is freed, so a fresh one starts a new storage.
    const auto [entry, unseen] = latest.try_emplace(operand.address);
    if (unseen || operand.role == Role::kOutput) {
      entry->second = trace.num_storages++;
      trace.storage_bytes.push_back(0);
    }
    uint64_t& bytes = trace.storage_bytes[entry->second];
    bytes = std::max(bytes, operand.bytes);
    return entry->second;
  };
  for (size_t i = 0; i < operators.size(); ++i) {
    std::vector<Operand> operands = std::exchange(operators[i]->operands, {});
    if (operators[i]->is_sparse_view && operands.size() == 2) {
      std::ranges::sort(operands, {}, &Operand::role);
      const StorageId sparse = storage_of(operands[0]);
      latest[operands[1].address] = sparse;
      continue;
    }
    std::vector<Access>& accesses = trace.instructions[i].accesses;
    accesses.reserve(operands.size());
    for (const Operand& operand : operands) {
      accesses.push_back({storage_of(operand), kUseOfRole[static_cast<size_t>(operand.role)],
                          operand.begin, operand.end});
    }
  }
}

// The tensors that a list has lost could be any. So an instruction with such a list writes a
// storage that all others read, which orders it with every one of them. Views touch no tensor's
// values.
void PyTorchImport::OrderAroundCutLists(const std::vector<Operator*>& operators, Trace& trace) {
  const auto lost_operands = [&](size_t i) {
    return operators[i]->has_cut_list && !trace.instructions[i].accesses.empty();
  };
  size_t first = 0;
  while (first < operators.size() && !lost_operands(first)) ++first;
  if (first == operators.size()) return;
  const StorageId unlisted = trace.AddStorage(kUnlistedStorage);
  for (size_t i = 0; i < operators.size(); ++i) {
    std::vector<Access>& accesses = trace.instructions[i].accesses;
    if (lost_operands(i)) {
      input_.Warn(operators[i]->line,
                  "PyTorch records only 4,097 tensors of a list; took the operator to use every "
                  "other tensor too");
    }
    if (accesses.empty()) continue;
    accesses.push_back({unlisted, lost_operands(i) ? Use::kWrite : Use::kRead});
  }
}

void PyTorchImport::DescribeRun(const std::vector<Operator*>& operators, const Trace& trace,
                                PyTorchRun& run) {
  for (std::vector<uint64_t>& ids : node_ids_) std::ranges::sort(ids);
  run.calls.reserve(operators.size());
  for (const Operator* op : operators) {
    const std::vector<uint64_t>& ids = node_ids_[node_names_.Find(trace.names[op->name])];
    const auto place_among = [&](uint64_t first_id, uint64_t last_id) -> PyTorchRun::Place {
      const auto first = std::ranges::lower_bound(ids, first_id);
      return {static_cast<size_t>(std::ranges::lower_bound(ids, op->id) - first),
              static_cast<size_t>(std::ranges::upper_bound(ids, last_id) - first)};
    };
    const auto step = steps_.IdsOfStepAround(op->id);
    run.calls.push_back({op->record_id, op->shapes, op->uses_host_memory,
                         place_among(0, UINT64_MAX),
                         step ? place_among(step->first, step->second) : PyTorchRun::Place()});
  }
  run.profiler_steps = steps_.ProfilerSteps();
}

}  // namespace eagervm::trace
