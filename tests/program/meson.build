# See random_program.h.
program_suite_dep = declare_dependency(
  link_with: static_library('program-suite', 'random_function.cc', 'random_program.cc',
    dependencies: [test_dep, tensor_dep]),
  dependencies: lab_dep)

program_test = executable('program_test',
  'capture_test.cc', 'memory_plan_test.cc', 'order_test.cc', 'plan_test.cc', 'random_test.cc',
  'ranks_test.cc', 'run_test.cc', 'studio.cc',
  '../../src/tensor/program/memory_plan.cc', # The library does not export it.
  dependencies: [program_suite_dep, party_dep])

foreach tag : ['capture', 'runs', 'plans', 'order', 'errors', 'ranks', 'random']
  test('program-' + tag, program_test, args: ['--warn', 'NoAssertions', '[' + tag + ']'], timeout: 300)
endforeach

# It replaces operator new, which a sanitizer does too.
if get_option('b_sanitize') == 'none'
  test('program-heap', executable('program_heap_test', 'heap_test.cc', dependencies: lab_dep),
    timeout: 300)
endif
