subdir('exports')
subdir('pch')
subdir('trace')
subdir('profile')
subdir('vm')
if build_tensor
  subdir('backend/cpu')
  subdir('tensor')
endif
if build_mpi
  subdir('backend/mpi')
endif
if build_cuda
  subdir('backend/cuda')
endif
if build_tools
  subdir('replay')
endif
if build_tools and build_tensor
  subdir('framework')
endif
if get_option('torch')
  subdir('torch')
endif
