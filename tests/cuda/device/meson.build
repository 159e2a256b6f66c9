# For Catch2 programs: device.h, and a listener, which registers itself and so is linked whole.
sim_device_dep = declare_dependency(
  link_whole: static_library('sim-device', '../sim_main.cc', 'simulated.cc',
    include_directories: sim_include,
    dependencies: [test_dep, sim_deps]),
  dependencies: [rig_dep, sim_dep])

if build_cuda_kernels
  gpu_main_dep = declare_dependency(
    link_whole: static_library('gpu-main', '../gpu_main.cc', dependencies: [test_dep, cuda_dep]),
    dependencies: [rig_dep, cuda_dep])
  gpu_device_dep = declare_dependency(
    link_with: static_library('gpu-device', 'real.cu', 'store.cu',
      include_directories: [include_directories('../..'), public_include, private_include],
      cuda_args: nvcc_args,
      override_options: 'warning_level=2'),
    dependencies: gpu_main_dep)
endif
