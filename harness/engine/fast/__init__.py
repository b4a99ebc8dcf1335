"""The parts of a FrozenCopy: folded layers, CPU convolution kernels and CUDA graphs."""
