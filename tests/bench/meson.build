# Loading cuBLAS takes a tenth of a second, so the cases that start the tool many times have a copy
# without it.
bench_cpu_exe = executable('eagervm-bench-cpu',
  objects: bench_exe.extract_all_objects(recursive: false),
  dependencies: [bench_cpu_dep, bench_mpi_dep],
  link_language: 'cpp')

tools_test_parts += declare_dependency(
  sources: files('bench_test.cc', 'tool_test.cc'),
  compile_args: [
    '-DEAGERVM_BENCH_EXE="@0@"'.format(bench_exe.full_path()),
    '-DEAGERVM_BENCH_CPU_EXE="@0@"'.format(bench_cpu_exe.full_path()),
    bench_args,
    test_ranks ? '-DEAGERVM_MPIRUN="@0@"'.format(mpirun) : [],
    build_mpi ? [] : '-DEAGERVM_NO_MPI',
    '-DEAGERVM_BENCH_VERSION="@0@"'.format(meson.project_version()),
  ],
  dependencies: bench_cpu_dep)
tools_test_runs += {
  'bench': {'args': '[bench]', 'env': long_cases, 'depends': [bench_exe, bench_cpu_exe], 'timeout': 600}}

if not python3.found()
  subdir_done()
endif

test('bench-compare', python3,
  args: files('compare_test.py', '../../bench/peers/compare'),
  timeout: 120)

if build_count
  test('bench-count', python3,
    args: [files('count_test.py', '../../bench/count_instructions'), meson.project_build_root()],
    depends: count_exe,
    timeout: 300)
else
  test('bench-count', python3,
    args: ['-c', 'print("it needs valgrind, and a build without sanitizers"); raise SystemExit(77)'])
endif
