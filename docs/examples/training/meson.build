train_mlp_dep = declare_dependency(
  link_whole: static_library('train-mlp-main', 'data.cc', 'main.cc',
    dependencies: [light_dep, training_core_dep, cli11_dep, zlib_dep]),
  dependencies: [light_dep, training_team_dep, zlib_dep])
training_nccl = build_nccl and build_cuda_kernels
train_mlp_exe = executable('train-mlp',
  cpp_args: training_nccl ? '-DTRAINING_NCCL' : [],
  dependencies: [train_mlp_dep, training_dep, training_nccl ? nccl_dep : []],
  link_language: 'cpp')

test('train-mlp-overlap',
  executable('overlap_test', 'overlap_test.cc', dependencies: [light_dep, training_dep],
    link_language: 'cpp'),
  timeout: 120)

training_python = find_program('python3', required: get_option('tests'))
if not training_python.found()
  subdir_done()
endif
test('train-mlp', training_python, args: [files('generated_test.py'), train_mlp_exe], timeout: 300)

parallel_test = [files('parallel_test.py'), train_mlp_exe]
test('train-mlp-devices', training_python, args: [parallel_test, 'alone'], timeout: 300)
if test_ranks
  test('train-mlp-mpi', training_python, args: [parallel_test, 'ranks', mpirun], timeout: 300)
  test('train-mlp-mpi-tcp', training_python, timeout: 300,
    args: [parallel_test, 'hosts', meson.project_source_root() / 'tests/comm/mpi/mpirun_tcp'])
elif not build_mpi
  test('train-mlp-no-mpi', training_python, args: [parallel_test, 'no-mpi'])
endif

fashion_mnist = '/usr/share/datasets/fashion-mnist'
commands = {'': [train_mlp_exe], '-devices': [train_mlp_exe, '--devices', '2']}
if test_ranks
  commands += {'-mpi': [mpirun, '3', train_mlp_exe]}
endif
foreach mode, command : commands
  foreach suffix, flags : {'': [], '-program': ['--program']}
    test('train-mlp-reference' + mode + suffix, training_python,
      args: [files('reference_test.py', 'expected.json'), fashion_mnist, get_option('b_sanitize'),
             command, flags],
      timeout: 300)
  endforeach
endforeach

# PyTorch's run is not part of the repository.
test('train-mlp-pytorch', training_python,
  args: [files('reference_test.py'), meson.project_source_root() / '../shared/training/expected.json',
         fashion_mnist, get_option('b_sanitize'), train_mlp_exe],
  timeout: 300)
