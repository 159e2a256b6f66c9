# These are built into comm_suite_dep, and run in each of its worlds.
global_suite_sources = files('conversion_suite.cc', 'filler_suite.cc', 'operator_suite.cc', 'spread.cc')

tensor_test_parts += declare_dependency(sources: files('plan_test.cc', 'tensor_test.cc'))
foreach tag : ['conversion-plans', 'fillers']
  tensor_test_runs += {'global-' + tag: {'args': [strict, '[' + tag + ']']}}
endforeach
