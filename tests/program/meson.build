tensor_test_parts += declare_dependency(
  sources: files('capture_test.cc', 'memory_plan_test.cc', 'order_test.cc', 'plan_test.cc',
    'random_test.cc', 'ranks_test.cc', 'run_test.cc', 'studio.cc',
    '../../src/tensor/program/memory_plan.cc')) # The library does not export it.

foreach tag : ['capture', 'runs', 'plans', 'order', 'errors', 'ranks', 'random-functions']
  tensor_test_runs += {'program-' + tag: {'args': [strict, '[' + tag + ']']}}
endforeach

# It replaces operator new, which a sanitizer does too.
if get_option('b_sanitize') == 'none'
  test('program-heap', executable('program_heap_test', 'heap_test.cc', dependencies: lab_dep),
    timeout: 300)
endif
