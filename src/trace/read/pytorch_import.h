#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "trace/read/input.h"
#include "trace/read/numbering.h"
#include "trace/read/pytorch_node.h"
#include "trace/read/pytorch_run.h"
#include "trace/read/pytorch_schema.h"
#include "trace/read/pytorch_steps.h"
#include "trace/read/read_options.h"
#include "trace/trace.h"

namespace eagervm::trace {

// Turns operators into instructions by the rules in docs/trace-format.md. It keeps only the
// operators that nothing has enclosed so far, so memory follows the instructions and not the file.
// Not thread-safe.
class PyTorchImport {
 public:
  // `input` receives the warnings.
  PyTorchImport(Input& input, const ReadOptions& options) : input_(input), options_(options) {}

  // Call for each node in the order of the file.
  void Add(const PyTorchNode& node, uint64_t line);

  // Describes the instructions in `run` if the options name a profile.
  Trace Finish(PyTorchRun& run) &&;

 private:
  using Address = std::pair<uint64_t, uint32_t>;  // Storage id and device.

  // In order of precedence, for an address that an operator names more than once.
  enum class Role : uint8_t { kMutated, kInput, kOutput };
  struct Operand {
    auto operator<=>(const Operand&) const = default;

    Address address;
    Role role;
    uint64_t begin;
    uint64_t end;
    uint64_t bytes;  // The least size of the storage.
  };

  struct Operator {
    uint64_t id;
    uint64_t line;
    uint64_t record_id;
    uint32_t shapes;
    uint32_t name;
    uint32_t schema;  // In `schema_texts_`.
    uint32_t group;
    uint32_t peer;
    bool collective;
    bool fits_schema;
    bool has_cut_list = false;
    bool is_sparse_view = false;  // Its output operand is another address of its input operand.
    bool is_wrapped = false;      // Its operands are those of the operators within it.
    bool uses_host_memory = false;
    std::vector<Operand> operands;  // An output among them is fresh.
    std::unique_ptr<Supplement> supplement;
  };

  struct Thread {
    std::vector<Operator> outermost;  // In order of id.
    uint64_t collective_end = 0;      // One more than the largest id of a c10d operator so far.
    uint64_t group_id = 0;            // Of the latest label that named a process group.
    uint32_t group = kNone;
    uint64_t subclass_id = 0;  // Of the latest call into a tensor subclass.
  };

  void AddOperator(const PyTorchNode& node, uint64_t line);
  const OperatorSchema& SchemaOf(const PyTorchNode& node, uint32_t name);
  std::vector<Operand> Operands(const PyTorchNode& node, const OperatorSchema& schema);
  static bool CallsItselfOnOtherTensors(const Operator& op, std::span<const Operator> inner);
  static std::vector<Operand> OperandsOfAll(std::span<const Operator> inner);
  static void AddUndeclaredWrites(Operator& op, std::span<const Operator> inner);
  static void Merge(std::vector<Operand>& operands);

  std::vector<Operator*> SortedOperators();
  static void AssignStorages(const std::vector<Operator*>& operators, Trace& trace);
  void OrderAroundCutLists(const std::vector<Operator*>& operators, Trace& trace);
  void DescribeRun(const std::vector<Operator*>& operators, const Trace& trace, PyTorchRun& run);

  Input& input_;
  const ReadOptions& options_;
  Numbering names_;
  Numbering devices_;
  Numbering schema_texts_;
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, OperatorSchema> schemas_;  // By name and text.
  absl::flat_hash_map<uint64_t, Thread> threads_;
  PyTorchSteps steps_;
  uint64_t last_id_ = 0;
  bool has_strides_ = false;
  // Only with a profile: the ids of all nodes, labels included, by name.
  Numbering node_names_;
  std::vector<std::vector<uint64_t>> node_ids_;
};

}  // namespace eagervm::trace
