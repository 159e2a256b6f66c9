if not python3.found()
  subdir_done()
endif
include_dir = meson.project_source_root() / 'include'

alone_args = ['--package=absl_statusor', build_mpi ? '--package=' + libmpi_dep.name() : '--absent=mpi.h']
alone_args += build_cuda ? [] : '--absent=cuda_runtime_api.h'
alone_args += build_nccl ? [] : '--absent=nccl.h'
alone_args += [include_dir, cpp.cmd_array(), build_cuda ? '-isystem' + toolkit_dir / 'include' : []]

checks = {
  'alone': alone_args,
  'cases': meson.project_build_root(),
  'headers': include_dir,
  'layers': meson.project_source_root(),
  'self_test': [executable('sample_cases', 'sample_cases.cc', dependencies: test_dep), cpp.cmd_array()],
}
if get_option('default_library') != 'static'
  checks += {'exports': [include_dir, eagervm_lib,
    build_tensor ? tensor_lib : [],
    build_mpi ? mpi_lib : [],
    build_cuda ? cuda_lib : [],
    build_cuda_kernels and build_tensor ? cuda_tensor_lib : [],
    build_nccl ? nccl_lib : []]}
endif
foreach name, args : checks
  # -B, so that no bytecode is left among the sources.
  test('structure-' + name.replace('_', '-'), python3, args: ['-B', files(name + '.py'), args],
    suite: 'structure', timeout: 300)
endforeach
