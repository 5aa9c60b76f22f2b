"""PyTorch's, Nsight's and rocprofv3's view of CUDA and ROCm. Each hands an `Activity` to `link`."""
