# The tests link these same objects against a simulated runtime and driver.
cuda_objects = static_library('cuda-objects',
  'clock.cc', 'device.cc', 'device_scope.cc', 'last_error.cc', 'pools.cc', 'preload.cc',
  'process.cc', 'stream.cc', 'watch.cc',
  include_directories: private_include,
  dependencies: [pch_dep, eagervm_dep, fmt_dep, cuda_headers_dep],
  gnu_symbol_visibility: 'inlineshidden').extract_all_objects(recursive: false)
cuda_lib = library('eagervm-cuda', 'driver_library.cc',
  objects: cuda_objects,
  include_directories: private_include,
  dependencies: [pch_dep, eagervm_dep, fmt_dep, cudart_dep, dl_dep],
  kwargs: installed_library['cuda'])
cuda_dep = declare_dependency(link_with: cuda_lib, dependencies: [eagervm_dep, cudart_dep])
meson.override_dependency('eagervm-cuda', cuda_dep)

if build_tensor
  subdir('kernels')
endif
if build_nccl
  subdir('nccl')
endif
