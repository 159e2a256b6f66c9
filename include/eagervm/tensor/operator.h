// Declaring an operator. Its functions run on several threads at once, and must be thread-safe.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <eagervm/instruction.h>
#include <eagervm/name.h>
#include <eagervm/tensor/distributed.h>
#include <eagervm/tensor/tensor.h>
#include <eagervm/tensor/types.h>

#include <concepts>
#include <cstddef>
#include <functional>
#include <initializer_list>
#include <optional>
#include <vector>

namespace eagervm {

class Group;
class Program;
struct TensorArg;

// An attribute's value. A list is a view, which the call copies.
class EAGERVM_API Attribute {
 public:
  // An attribute declared kNumber takes a kInt too, and keeps it exact.
  enum class Type : uint8_t {
    kBool,
    kInt,
    kNumber,
    kDType,
    kName,
    kInts,
    kReduceType,
    kGroup,
    kProgram
  };

  Attribute() : Attribute(0) {}
  // An unsigned value of 2^63 or more is a kNumber, since a kInt cannot hold it.
  template <std::integral T>
    requires(sizeof(T) <= sizeof(int64_t))
  Attribute(T value)
      : type_(std::same_as<T, bool> ? Type::kBool : Type::kInt), int_(static_cast<int64_t>(value)) {
    large_unsigned_ = std::unsigned_integral<T> && int_ < 0;
    if (large_unsigned_) type_ = Type::kNumber;
  }
  template <std::floating_point T>
  Attribute(T value) : type_(Type::kNumber), number_(ToDouble(value)) {}
  Attribute(DType value) : type_(Type::kDType), int_(static_cast<int64_t>(value)) {}
  Attribute(Name value) : type_(Type::kName), name_(value) {}
  Attribute(DimSpan value) : type_(Type::kInts), ints_(value) {}
  Attribute(ReduceType value) : type_(Type::kReduceType), int_(static_cast<int64_t>(value)) {}
  Attribute(const Group& value);
  Attribute(const Program& value)
      : type_(Type::kProgram), program_(&value) {}  // For `expand` only.

  // Each is for its own type alone, except that AsNumber reads a kInt too.
  Type type() const { return type_; }
  bool AsBool() const { return int_ != 0; }
  int64_t AsInt() const { return int_; }
  double AsNumber() const {
    if (large_unsigned_) return static_cast<double>(static_cast<uint64_t>(int_));
    return type_ == Type::kInt ? static_cast<double>(int_) : number_;
  }
  // Whether this kNumber was given as an integer of 2^63 or more. AsInt then has its exact bits.
  bool is_large_unsigned() const { return large_unsigned_; }
  DType AsDType() const { return static_cast<DType>(int_); }
  Name AsName() const { return name_; }
  DimSpan AsInts() const { return ints_; }
  ReduceType AsReduceType() const { return static_cast<ReduceType>(int_); }
  const GroupInfo& AsGroup() const { return *group_; }
  const Program& AsProgram() const { return *program_; }

 private:
  // These give the same result whatever the caller's floating-point mode is.
  static double ToDouble(float value);
  static double ToDouble(double value) { return value; }
  static double ToDouble(long double value);

  Type type_;
  bool large_unsigned_ = false;
  union {
    int64_t int_;
    double number_;
    Name name_;
    DimSpan ints_;
    const GroupInfo* group_;
    const Program* program_;
  };
};

struct TensorSpec {
  DType dtype = DType::kF32;
  Dims shape = {};
};

// One call's arguments, in the order of the declaration.
struct OperatorArgs {
  absl::Span<const TensorView> inputs;
  absl::Span<const Attribute> attributes;
};

struct KernelArgs : OperatorArgs {
  // A new output is contiguous. In an in-place call the output is the input that it reuses, with
  // that input's strides.
  absl::Span<const TensorView> outputs;
  StepContext context;
  // For an operator with a data-dependent shape: sets an output's shape and allocates it. The
  // kernel must call it once for each output, whose entry in `outputs` it then fills in.
  absl::FunctionRef<absl::Status(int output, DimSpan shape)> resolve;
  // As many bytes as KernelDef::scratch_bytes asked for, on the kernel's device and aligned to 64.
  // They are not initialised, and last for the work that this call launches.
  absl::Span<std::byte> scratch = {};
};

struct InputDef {
  Name name;
  bool shape_only = false;  // The kernel does not read its value.
};

struct OutputDef {
  Name name;
  // The input whose memory it may take. That registers an in-place twin, named with a final `_`,
  // whose kernels must read each element of that input before they write it.
  std::optional<int> may_reuse = {};
};

struct AttributeDef {
  Name name;
  Attribute::Type type;
  std::optional<Attribute> default_value = {};  // A list must outlive the Context.
  // A default that is computed on the caller's thread at each call: a thread-local mode, say.
  std::function<Attribute()> default_at_call = nullptr;
};

struct KernelDef {
  Name device_type;           // Empty for all.
  std::vector<DType> dtypes;  // Empty for all.
  std::function<absl::Status(const KernelArgs&)> run;
  // How much working memory a call needs. It is allocated as an output is, so it counts against the
  // device's limits. Sees what `infer` has accepted, and must not block. Not for a collective.
  std::function<uint64_t(const OperatorArgs&)> scratch_bytes = nullptr;
};

// The local member that each tensor of a collective belongs to.
struct PieceMembers {
  std::vector<int> inputs;
  std::vector<int> outputs;
};

struct OperatorDef {
  Name name;
  std::vector<InputDef> inputs = {};
  std::vector<OutputDef> outputs = {};
  std::vector<AttributeDef> attributes = {};
  // Checks the arguments and describes the outputs. Must not block.
  std::function<absl::Status(const OperatorArgs&, absl::Span<TensorSpec> outputs)> infer = nullptr;
  std::vector<KernelDef> kernels = {};

  // The input whose type picks the kernel. With no inputs, the first output's does.
  int typed_by = 0;
  // `infer` gives only the outputs' types, and the kernel resolves their shapes.
  bool data_dependent_shape = false;
  // Inputs may be on other devices than the output. Unless both are CPUs they are moved first, by
  // `clone`, whose kernel alone sees two devices, and only contiguous tensors then.
  bool crosses_devices = false;
  // The kernel may block, so it is never brief.
  bool may_block = false;
  // The work, in about the time that one element takes to add; by default the number of elements of
  // all operands. A call that costs little is marked brief.
  std::function<double(const OperatorArgs&)> cost = nullptr;
  // Makes it a collective, which runs in the lane of the group that is its first attribute. Its
  // input and its output, if it has them, are lists of contiguous tensors, which this describes.
  std::function<absl::StatusOr<PieceMembers>(absl::Span<const Attribute>)> pieces = nullptr;
  // In place of `infer` and kernels: makes other calls, on the caller's thread, and returns the
  // outputs. It is given any number of inputs, unchecked.
  std::function<absl::StatusOr<absl::InlinedVector<Tensor, 1>>(absl::Span<const TensorArg>,
                                                               absl::Span<const Attribute>, Site)>
      expand = nullptr;
  // Lets it take global tensors: lists the layouts in which it can run shard by shard, the
  // preferred one first. It sees the whole inputs, which `infer` has accepted, and the whole
  // output's shape, and must give every rank the same answer. The operator must have one output,
  // whose shape does not depend on data.
  std::function<global::LayoutRules(const OperatorArgs&, DimSpan output)> global_layouts = nullptr;
  // For a collective: the text that its ranks must agree on, besides its name. By default that has
  // the attributes, and the types and shapes of the inputs, or of the outputs where there is no
  // input. Set it if those differ between ranks. It is called in the step.
  std::function<std::string(const OperatorArgs&)> describe = nullptr;
};

namespace global {
// `global_layouts` for an operator that computes each element from the same element of its inputs,
// which broadcast as in NumPy.
EAGERVM_API LayoutRules ElementwiseRules(const OperatorArgs& args, DimSpan output);
}  // namespace global

// The operators of ops.h, with their CPU kernels, those of comm/collectives.h, and run_program.
EAGERVM_API std::vector<OperatorDef> BuiltinOperators();

}  // namespace eagervm
