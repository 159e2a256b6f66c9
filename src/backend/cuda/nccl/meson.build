# The tests link these same objects against a simulated NCCL.
nccl_lib = library('eagervm-nccl',
  'calls.cc', 'channel.cc', 'clique.cc', 'monitor.cc', 'rendezvous.cc', 'transport.cc',
  include_directories: private_include,
  dependencies: [pch_dep, cuda_dep, tensor_dep, fmt_dep, libnccl_dep],
  kwargs: installed_library['public'])
nccl_dep = declare_dependency(link_with: nccl_lib, dependencies: [cuda_dep, tensor_dep, libnccl_dep])
meson.override_dependency('eagervm-nccl', nccl_dep)
