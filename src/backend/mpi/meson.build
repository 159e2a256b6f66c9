mpi_lib = library('eagervm-mpi', 'calls.cc', 'link.cc', 'network.cc', 'setup.cc', 'transfers.cc',
  include_directories: private_include,
  dependencies: [pch_dep, tensor_dep, fmt_dep, libmpi_dep],
  kwargs: installed_library['public'])
mpi_dep = declare_dependency(link_with: mpi_lib, dependencies: [tensor_dep, libmpi_dep])
meson.override_dependency('eagervm-mpi', mpi_dep)
