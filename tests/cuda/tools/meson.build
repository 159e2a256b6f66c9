# The tools' own objects, linked again with the simulated runtime in place of CUDA's.
sim_replay_exe = executable('sim-replay', 'replay_kernels.cc',
  objects: replay_exe.extract_all_objects(recursive: false),
  link_with: replay_gpu_lib,
  dependencies: [light_dep, replay_core_dep, sim_dep])

sim_training_dep = declare_dependency(
  link_with: [training_gpu_lib, static_library('sim-training-kernels', 'training_kernels.cc',
    dependencies: [light_dep, training_core_dep, sim_dep])],
  dependencies: [training_core_dep, sim_tensor_dep])
sim_train_mlp_exe = executable('sim-train-mlp',
  objects: train_mlp_cpu_exe.extract_all_objects(recursive: false),
  dependencies: [train_mlp_dep, sim_training_dep, build_mpi ? mpi_dep : []],
  link_language: 'cpp')

sim_bench_exe = executable('sim-bench', 'bench_kernels.cc',
  objects: bench_exe.extract_all_objects(recursive: false),
  link_with: bench_gpu_lib,
  dependencies: [light_dep, bench_core_dep, bench_mpi_dep, sim_training_dep])

test('sim-cuda-example',
  executable('sim-cuda-example',
    objects: cuda_example_exe.extract_all_objects(recursive: false),
    dependencies: sim_dep,
    link_language: 'cpp'),
  suite: 'cuda-sim')

if not python3.found()
  subdir_done()
endif
tools_test = files('tools_test.py')
examples_dir = meson.project_source_root() / 'docs/examples'
real_and_simulated = {
  'Replay': [replay_exe, sim_replay_exe],
  'Bench': [bench_exe, sim_bench_exe],
  'Training': [train_mlp_exe, sim_train_mlp_exe],
}
foreach tool, programs : real_and_simulated
  if tool == 'Training' and get_option('b_sanitize') == 'thread'  # It would take five minutes.
    continue
  endif
  test('sim-' + tool.to_lower(), python3,
    args: [tools_test, 'sim', tool, programs[1], examples_dir],
    suite: 'cuda-sim', timeout: 300)
  if build_cuda_kernels
    test('gpu-' + tool.to_lower(), python3,
      args: [tools_test, 'gpu', tool, programs[0], examples_dir],
      suite: 'gpu', timeout: 300)
  endif
endforeach
# The simulated NCCL reaches no other process, so the copy that runs on ranks goes without.
if build_nccl and get_option('b_sanitize') == 'none'
  test('sim-training-nccl', python3,
    args: [tools_test, 'sim', 'TrainingPair',
      executable('sim-train-mlp-nccl',
        cpp_args: '-DTRAINING_NCCL',
        dependencies: [train_mlp_dep, training_team_dep, sim_training_dep, sim_nccl_dep],
        link_language: 'cpp'),
      examples_dir],
    suite: 'cuda-sim', timeout: 300)
endif
if test_ranks
  test('sim-training-mpi', python3,
    args: [tools_test, 'sim', 'TrainingRanks', sim_train_mlp_exe, examples_dir],
    env: {'EAGERVM_MPIRUN': mpirun}, suite: 'cuda-sim', timeout: 300)
endif
