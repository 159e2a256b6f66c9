# See `./dev gpu-bundle`.
run_target('gpu-bundle', command: [
  find_program('assemble'),
  meson.project_source_root() / 'build-gpu-bundle',
  meson.project_source_root() / 'docs/examples/traces/mlp_adam.et.json.gz',
  executable('gpu-probe', 'probe.cc', dependencies: [light_dep, cuda_dep, fmt_dep]),
  replay_exe,
  bench_exe,
  train_mlp_exe,
  gpu_tests])
