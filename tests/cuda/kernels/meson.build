# The built-in kernels against the CPU's results.
tensor_cases += files('elementwise_test.cc', 'failure_test.cc', 'matrix_test.cc',
  'reduction_test.cc', 'twins.cc')
sim_only_cases += files('resource_test.cc')

# eagervm-cuda-tensor on the simulated runtime, with stand-ins for CUB and cuBLAS.
sim_tensor_dep = declare_dependency(
  link_with: static_library('cuda-sim-tensor', 'sim/cublas.cc', 'sim/kernels.cc',
    objects: cuda_tensor_host_objects,
    include_directories: 'sim/include',
    dependencies: [light_dep, sim_dep, tensor_dep]),
  dependencies: [sim_dep, tensor_dep])
