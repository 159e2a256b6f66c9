tensor_sources = files(
  'memory/allocator.cc', 'memory/block_cache.cc', 'memory/reclaim.cc', 'memory/wait_queue.cc',
  'ops/attribute.cc', 'ops/borrowed.cc', 'ops/builtins.cc', 'ops/deferred_call.cc',
  'ops/dispatch.cc', 'ops/dlpack.cc', 'ops/foreign_memory.cc', 'ops/interval_set.cc',
  'ops/invocation.cc', 'ops/layout.cc', 'ops/layout_rules.cc', 'ops/ops.cc', 'ops/packed_call.cc',
  'ops/recording.cc', 'ops/registry.cc', 'ops/runtime.cc', 'ops/signature.cc', 'ops/storage.cc',
  'ops/stream_guard.cc', 'ops/supplement.cc', 'ops/tensor.cc', 'ops/views.cc',
  'comm/agreement.cc', 'comm/card.cc', 'comm/collective_call.cc', 'comm/collectives.cc',
  'comm/combine.cc', 'comm/communicator.cc', 'comm/group_route.cc', 'comm/group_state.cc',
  'comm/host_collective.cc', 'comm/point_to_point.cc', 'comm/whole_group.cc',
  'global/convert.cc', 'global/fillers.cc', 'global/global_call.cc', 'global/plan.cc',
  'global/plan_text.cc', 'global/tensor.cc',
  'program/assumptions.cc', 'program/capture.cc', 'program/lowering.cc', 'program/memory_plan.cc',
  'program/operands.cc', 'program/plan.cc', 'program/program.cc', 'program/run.cc',
  'context.cc')

tensor_lib = library('eagervm-tensor',
  tensor_sources, cpu_sources,
  include_directories: private_include,
  dependencies: [pch_dep, eagervm_dep, fmt_dep, openblas_dep],
  kwargs: installed_library['public'])

tensor_dep = declare_dependency(link_with: tensor_lib, dependencies: eagervm_dep)
meson.override_dependency('eagervm-tensor', tensor_dep)
