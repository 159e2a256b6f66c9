# Meson would precompile a header again for each target, which costs more than a small target gains.
# So one empty library does it, and the targets that list `pch_dep` use that library's result. Only
# g++ takes a header that was compiled with slightly different options.
use_pch = get_option('b_pch') and cpp.get_id() == 'gcc' and not meson.is_subproject()
pch_source = files('empty.cc')
pch_args = ['-fpch-preprocess', '-fpch-deps', '-fPIC']
pch_dep = declare_dependency()
if use_pch
  pch_deps = [absl_deps, fmt_dep, threads_dep]
  pch_lib = static_library('pch', pch_source, cpp_pch: 'headers/precompiled.h', dependencies: pch_deps)
  pch_dep = declare_dependency(
    # This generated header only makes the compilations wait for the library.
    sources: custom_target(output: 'ready.h', command: ['touch', '@OUTPUT@'], depends: pch_lib),
    compile_args: [pch_args, '-include', 'precompiled.h'],
    include_directories: [pch_lib.private_dir_include(), 'headers'],
    dependencies: pch_deps)
endif

# Lighter optimisation, for code that spends its time in the libraries. Unlike -O0, these levels can
# use the precompiled header. The first is for examples and the tests' own programs.
light_dep = declare_dependency(compile_args: optimized ? '-Og' : [], dependencies: pch_dep)
# For simulations that run long, and for a tool's command line, whose copy of an inline function the
# linker may pick for the whole tool.
medium_dep = declare_dependency(compile_args: optimized ? '-O1' : [], dependencies: pch_dep)
