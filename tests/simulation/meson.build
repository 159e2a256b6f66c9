simulation_include = [include_directories('..'), private_include]
lazy_backend_lib = static_library('lazy-backend', 'lazy_backend.cc',
  include_directories: simulation_include, dependencies: [light_dep, eagervm_dep])
simulation_sources = ['mode_test.cc']
simulation_deps = [rig_dep, spdlog_dep]
simulation_tags = ['mode']

if build_tools and build_tensor
  # Optimised, for the soak test.
  programs_lib = static_library('simulated-programs',
    'core_programs.cc', 'recording.cc', 'tensor_programs.cc', '../program/random_function.cc',
    include_directories: simulation_include,
    link_with: [lazy_backend_lib, random_player_lib],
    dependencies: [medium_dep, tensor_dep, analysis_dep, fmt_dep, spdlog_dep])
  programs_dep = declare_dependency(link_with: programs_lib,
    include_directories: simulation_include,
    dependencies: [tensor_dep, analysis_dep, spdlog_dep])
  simulation_sources += 'property_test.cc'
  simulation_deps += programs_dep
  simulation_tags += ['core', 'tensor', 'shrinking']

  soak_exe = executable('simulation_soak', 'soak_main.cc', 'soak_threads.cc',
    dependencies: [medium_dep, programs_dep])
  test('simulation-soak', find_program('soak'),
    args: [soak_exe, '--programs', '200', '--instructions', '1000000', '--seed', '1000000'],
    timeout: 300)
endif

simulation_test = executable('simulation_test', simulation_sources,
  link_with: lazy_backend_lib,
  dependencies: simulation_deps)
foreach tag : simulation_tags
  test('simulation-' + tag, simulation_test, args: [strict, '[' + tag + ']'],
    env: huge_pages, suite: 'one-thread', timeout: 300)
endforeach
