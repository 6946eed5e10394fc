# The CUDA compiler with which the tests of build systems compile .cu files. It needs no GPU.
name: mezzo-test-cuda
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-version=12
  - cuda-nvcc
  - cuda-cudart-dev
  - gxx=14
