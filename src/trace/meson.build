# The trace model's writers, which the profiler shares with the tools.
trace_writers_lib = static_library('eagervm-trace-writers',
  'chrome_writer.cc', 'dependencies.cc', 'json_writer.cc', 'native_writer.cc', 'output.cc',
  'rank_profile.cc', 'text.cc',
  include_directories: private_include,
  dependencies: [pch_dep, absl_deps, fmt_dep, rapidjson_dep, zlib_dep],
  gnu_symbol_visibility: 'inlineshidden')

if build_tools
  subdir('read')
  subdir('analysis')
endif
