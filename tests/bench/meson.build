test('bench',
  executable('bench_test', 'bench_test.cc', 'tool_test.cc',
    cpp_args: [
      '-DEAGERVM_BENCH_EXE="@0@"'.format(bench_exe.full_path()),
      bench_args,
      test_ranks ? '-DEAGERVM_MPIRUN="@0@"'.format(mpirun) : [],
      build_mpi ? [] : '-DEAGERVM_NO_MPI',
      '-DEAGERVM_BENCH_VERSION="@0@"'.format(meson.project_version()),
    ],
    dependencies: [tool_test_dep, bench_dep],
    link_language: 'cpp'),
  depends: bench_exe,
  timeout: 600)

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
