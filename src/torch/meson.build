python = import('python').find_installation()

# With -E it sees the environment that pip is installing into, which an isolated build would hide.
pytorch_include = meson.current_build_dir() / 'pytorch'
pytorch = run_command(python, '-E', files('find_pytorch.py'), pytorch_include, check: true
  ).stdout().split('\n')
assert(pytorch[0].version_compare('>= 2.10'), 'torch-eagervm needs PyTorch 2.10 or later')

pytorch_dep = declare_dependency(
  compile_args: ['-isystem' + pytorch_include, '-DAT_PER_OPERATOR_HEADERS'],
  # It needs no run path, since PyTorch has loaded these by the time that it loads the module.
  link_args: ['-L' + pytorch[1], '-lc10', '-ltorch_cpu', '-ltorch_python'])

python.extension_module('_native',
  'call.cc', 'device.cc', 'hooks.cc', 'kernels.cc', 'module.cc', 'operator.cc', 'runtime.cc',
  'step.cc', 'storage.cc',
  dependencies: [pytorch_dep, eagervm_dep, python.dependency()],
  # It holds its own copy of the core, which a program's other copy must not replace.
  link_args: '-Wl,--exclude-libs,ALL',
  gnu_symbol_visibility: 'inlineshidden',
  subdir: 'torch_eagervm',
  install: true,
  install_tag: 'python-runtime')

python.install_sources(
  'torch_eagervm/__init__.py', 'torch_eagervm/composites.py', 'torch_eagervm/evm.py',
  configure_file(output: 'pytorch_version', command: ['echo', pytorch[0]], capture: true),
  pure: false,
  subdir: 'torch_eagervm')
