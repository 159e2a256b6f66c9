train_mlp_dep = declare_dependency(
  link_whole: static_library('train-mlp-main', 'data.cc', 'main.cc',
    dependencies: [light_dep, training_core_dep, cli11_dep, zlib_dep]),
  dependencies: [light_dep, zlib_dep])
training_nccl = build_nccl and build_cuda_kernels
train_mlp_exe = executable('train-mlp',
  cpp_args: training_nccl ? '-DTRAINING_NCCL' : [],
  dependencies: [train_mlp_dep, training_team_dep, training_dep, training_nccl ? nccl_dep : []],
  link_language: 'cpp')

# Loading cuBLAS takes a tenth of a second, so the tests that start the program by the dozen have a
# copy without it.
train_mlp_cpu_exe = executable('train-mlp-cpu',
  dependencies: [train_mlp_dep, training_team_dep, training_cpu_dep], link_language: 'cpp')

test('train-mlp-overlap',
  executable('overlap_test', 'overlap_test.cc', dependencies: [light_dep, training_dep],
    link_language: 'cpp'),
  timeout: 120)

if not python3.found()
  subdir_done()
endif
test('train-mlp', python3, args: [files('generated_test.py'), train_mlp_cpu_exe], timeout: 300)
test('train-mlp-missing-gpu', python3,
  args: [files('generated_test.py'), train_mlp_exe, 'TrainMlpTest.test_missing_gpu'])

parallel_test = [files('parallel_test.py'), train_mlp_cpu_exe]
test('train-mlp-devices', python3, args: [parallel_test, 'alone'], timeout: 300)
if test_ranks
  test('train-mlp-mpi', python3, args: [parallel_test, 'ranks', mpirun], timeout: 300)
  test('train-mlp-mpi-tcp', python3, timeout: 300,
    args: [parallel_test, 'hosts', meson.project_source_root() / 'tests/comm/mpi/mpirun_tcp'])
elif not build_mpi
  test('train-mlp-no-mpi', python3, args: [parallel_test, 'no-mpi'])
endif

fashion_mnist = '/usr/share/datasets/fashion-mnist'
commands = {'': [train_mlp_exe], '-devices': [train_mlp_exe, '--devices', '2']}
if test_ranks
  commands += {'-mpi': [mpirun, '3', train_mlp_exe]}
endif
foreach mode, command : commands
  foreach suffix, flags : {'': [], '-program': ['--program']}
    test('train-mlp-reference' + mode + suffix, python3,
      args: [files('reference_test.py', 'expected.json'), fashion_mnist, get_option('b_sanitize'),
             command, flags],
      env: huge_pages, timeout: 300)
  endforeach
endforeach

# PyTorch's run is not part of the repository.
test('train-mlp-pytorch', python3,
  args: [files('reference_test.py'), meson.project_source_root() / '../shared/training/expected.json',
         fashion_mnist, get_option('b_sanitize'), train_mlp_exe],
  timeout: 300)
