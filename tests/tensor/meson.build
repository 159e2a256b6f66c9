lab_dep = declare_dependency(
  link_with: static_library('tensor-lab', 'lab.cc',
    '../program/random_function.cc', '../program/random_program.cc',
    dependencies: [test_dep, tensor_dep]),
  dependencies: [rig_dep, tensor_dep])

# Run on each kind of device: see TestedDevice in lab.h.
tensor_device_cases = static_library('tensor-device-cases', 'memory_test.cc', 'random_test.cc',
  dependencies: [test_dep, tensor_dep])

tensor_test_parts += declare_dependency(
  sources: files('cpu_device.cc', 'dlpack_test.cc', 'kernel_test.cc', 'limits_test.cc',
    'operator_test.cc', 'parallel_test.cc', 'process_test.cc', 'recovery_test.cc',
    '../../src/backend/cpu/parallel.cc'), # The library does not export it.
  link_whole: tensor_device_cases,
  dependencies: lab_dep)

tensor_tags = [
  'kernels', 'views', 'operators', 'memory', 'limits', 'recovery', 'process', 'dlpack', 'random']
# A sanitizer cannot run in a small address space, or in a child that is forked among busy threads.
if get_option('b_sanitize') == 'none'
  tensor_tags += 'unsanitized'
endif
# ThreadSanitizer cannot start threads in a forked child at all.
if get_option('b_sanitize') != 'thread'
  tensor_tags += 'exit'
endif
foreach tag : tensor_tags
  tensor_test_runs += {'tensor-' + tag: {'args': [strict, '[' + tag + ']']}}
endforeach

matmul_process_test = executable('matmul_process_test', 'matmul_process_test.cc',
  dependencies: [test_dep, tensor_dep, openblas_dep, cpp.find_library('dl')])
foreach name : ['side-by-side', 'many-streams', 'fork', 'exit', 'no-buffer', 'scratch']
  test('matmul-' + name, matmul_process_test, args: name, timeout: 300)
endforeach
