# The tests link these same objects against a simulated runtime, and compile the .cu files as C++.
cuda_tensor_host_objects = static_library('cuda-tensor-host-objects',
  '../graph.cc', '../graph_capture.cc', '../memory.cc', '../tensor.cc', 'add_kernels.cc', 'blas.cc',
  'blas_handle.cc', 'step.cc',
  include_directories: private_include,
  dependencies: [pch_dep, tensor_dep, cuda_headers_dep],
  gnu_symbol_visibility: 'inlineshidden').extract_all_objects(recursive: false)

if build_cuda_kernels
  cuda_tensor_lib = library('eagervm-cuda-tensor',
    'copy.cu', 'cross_entropy.cu', 'elementwise.cu', 'matmul.cu', 'nonzero.cu', 'reductions.cu',
    objects: cuda_tensor_host_objects,
    # nvcc gives 445 for every lambda whose template argument is explicit, and 2810 for every
    # assignment to a status.
    cuda_args: [nvcc_args, '--diag-suppress=445,2810',
      '-Xcompiler=-fvisibility=hidden,-fvisibility-inlines-hidden'],
    include_directories: private_include,
    dependencies: [cuda_dep, tensor_dep, cublas_dep],
    link_language: 'cpp',
    kwargs: installed_library['public'])
  cuda_tensor_dep = declare_dependency(link_with: cuda_tensor_lib,
    dependencies: [cuda_dep, tensor_dep])
  meson.override_dependency('eagervm-cuda-tensor', cuda_tensor_dep)
endif
