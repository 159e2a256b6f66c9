cpu_sources = files(
  'copy.cc', 'cross_entropy.cc', 'elementwise.cc', 'kernels.cc', 'matmul.cc', 'openblas.cc',
  'parallel.cc', 'reductions.cc')
