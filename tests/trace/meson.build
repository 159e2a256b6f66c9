tools_test_parts += declare_dependency(
  sources: files('damage_test.cc', 'dependencies_test.cc', 'import_extras_test.cc',
    'import_test.cc', 'input_test.cc', 'invariants.cc', 'native_test.cc', 'profile_test.cc',
    'fuzz/target.cc'),  # fuzz/run links it with libFuzzer. Here it is only kept from falling behind.
  dependencies: [tool_test_dep, analysis_dep])
tools_test_runs += {'trace': {'args': '[trace]', 'env': long_cases, 'suite': 'one-thread'}}
