# Tensors on CUDA streams.
tensor_cases += files('copy_test.cc', 'cuda_device.cc', 'sticky_test.cc')
sim_only_cases += files('system_memory_test.cc')
