# A case that can run on a GPU is compiled once, and linked both with the real runtime and with a
# simulated one. Each folder adds its cases to these lists.
stream_cases = []  # They need no tensor library.
tensor_cases = []
sim_only_cases = files('sim/behaviour_test.cc', 'sim/graph_test.cc', 'sim/rules_test.cc')
gpu_tests = []  # The programs that `./dev gpu-bundle` ships.

# The real back end's objects on the simulated runtime, which is linked in place of libcudart. Its
# cuda_runtime.h comes before the toolkit's, which is a system header.
sim_include = include_directories('sim/include', '..')
sim_deps = [eagervm_dep, fmt_dep, threads_dep, cuda_headers_dep, dl_dep]
sim_dep = declare_dependency(
  link_with: static_library('cuda-sim',
    'sim/capture.cc', 'sim/clock.cc', 'sim/copies.cc', 'sim/devices.cc', 'sim/engine.cc',
    'sim/events.cc', 'sim/graphs.cc', 'sim/launch.cc', 'sim/memory.cc', 'sim/process.cc',
    'sim/driver.cc', 'sim/streams.cc',
    objects: cuda_objects,
    include_directories: [sim_include, private_include],
    dependencies: [light_dep, sim_deps]),
  include_directories: [sim_include, private_include],
  dependencies: sim_deps)

subdir('device')
subdir('core')
if build_tensor
  subdir('kernels')
  subdir('tensor')
  subdir('program')
endif

stream_cases_dep = declare_dependency(
  link_whole: static_library('cuda-stream-cases', stream_cases,
    dependencies: [test_dep, eagervm_dep, cuda_headers_dep]),
  dependencies: stream_suite_dep)
sim_cases_deps = [stream_cases_dep, sim_device_dep]
if build_tensor
  tensor_cases_dep = declare_dependency(
    link_whole: [tensor_device_cases, static_library('cuda-tensor-cases', tensor_cases,
      dependencies: [test_dep, tensor_dep, cuda_headers_dep])],
    dependencies: lab_dep)
  sim_cases_deps += [tensor_cases_dep, sim_tensor_dep]
endif

# NVTX looks for the tests' listener among the program's symbols, so those are exported.
sim_cuda_test = executable('sim_cuda_test', sim_only_cases,
  dependencies: sim_cases_deps,
  export_dynamic: true)

# The first two run every case between them, but for [large], which needs over 4 GiB. The third has
# CUDA's default settings, which change the calls that some cases count. In the last, all of a GPU's
# streams wait in one queue.
foreach name, run : {
    'cuda': ['~[random]~[large]', {}],
    'random': ['[random]', {}],
    'default-settings': [
      '~[random]~[large]~[kernels]~[calls]~[system]~[behaviour]~[graphs]~[rules]',
      {'EAGERVM_SIM_LAZY_LOADING': '1', 'EAGERVM_SIM_CONNECTIONS': '8'}],
    'one-connection': [
      '[random]', {'EAGERVM_SIM_LAZY_LOADING': '1', 'EAGERVM_SIM_CONNECTIONS': '1'}]}
  test('sim-' + name, sim_cuda_test, args: [strict, run[0]], env: run[1],
    suite: 'cuda-sim', timeout: 600)
endforeach
test('sim-fails-without-event-waits', find_program('core/without_waits'), args: sim_cuda_test,
  suite: 'cuda-sim', timeout: 300)

# On a GPU a sticky error lasts until the process ends, so such a case runs alone.
if build_cuda_kernels
  gpu_stream_test = executable('gpu_stream_test',
    dependencies: [stream_cases_dep, gpu_device_dep],
    export_dynamic: true,
    link_language: 'cpp')
  gpu_tests += gpu_stream_test
  test('gpu-streams', gpu_stream_test, args: '~[sticky]', suite: 'gpu', timeout: 300)
  test('gpu-streams-sticky', gpu_stream_test, args: '[sticky]', suite: 'gpu', timeout: 120)
  test('cuda-links-alone', find_program('core/links_alone'), args: gpu_stream_test, timeout: 60)
endif
if build_cuda_kernels and build_tensor
  gpu_tensor_dep = cuda_tensor_dep
  gpu_tensor_test = executable('gpu_tensor_test',
    dependencies: [tensor_cases_dep, gpu_device_dep, gpu_tensor_dep],
    link_language: 'cpp')
  gpu_tests += gpu_tensor_test
  test('gpu-tensors', gpu_tensor_test, args: '~[sticky]', suite: 'gpu', timeout: 900)
  test('gpu-tensors-sticky', gpu_tensor_test, args: '[sticky]', suite: 'gpu', timeout: 120)
endif

if python3.found()
  test('gpu-bundle-run', python3, args: ['-B', files('bundle/run_test.py')],
    suite: 'cuda-sim', timeout: 300)
endif

if build_nccl
  subdir('nccl')
endif
if build_tensor and build_tools
  subdir('tools')
  if build_cuda_kernels
    subdir('bundle')
  endif
endif
