# A small eager framework on the public headers, which eagervm-bench and the training example share.
# It is split into libraries so that the tests can put a simulated GPU beneath it.
training_core_dep = declare_dependency(
  link_with: static_library('training',
    'engine.cc', 'functions.cc', 'mlp.cc', 'relu_backward.cc', 'tape.cc', 'train.cc',
    dependencies: [pch_dep, tensor_dep]),
  include_directories: private_include,
  dependencies: tensor_dep)

# team.cc is compiled into each program that uses it, with the transports that the program has.
training_team_dep = declare_dependency(
  sources: 'team.cc',
  compile_args: build_mpi ? '-DTRAINING_MPI' : [],
  dependencies: build_mpi ? mpi_dep : [])

if build_cuda
  training_gpu_lib = static_library('training-gpu', 'gpu.cc',
    dependencies: [pch_dep, tensor_dep, cuda_headers_dep])
endif

training_cpu_dep = declare_dependency(
  link_with: static_library('training-no-gpu', 'no_gpu.cc', dependencies: [pch_dep, tensor_dep]),
  dependencies: training_core_dep)
training_dep = training_cpu_dep
if build_cuda_kernels
  training_dep = declare_dependency(
    link_with: [training_gpu_lib, static_library('training-kernels', 'relu_backward_launch.cu',
      cuda_args: nvcc_args)],
    dependencies: [training_core_dep, cuda_tensor_dep])
endif
