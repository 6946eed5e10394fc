# A host that has the oldest LibTorch and a compiler, but neither LLVM nor Highway.
name: mezzo-oldest
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libtorch=2.10.*=cpu_mkl*  # [cpu]
  # [cuda] - libtorch=2.10.*=cuda*_mkl*
  # [cuda] - cuda-nvcc
  # [cuda] - cuda-cudart-dev
  # [cuda] - cuda-nvrtc-dev
  # [cuda] - cuda-libraries-dev
  # [cuda] - cuda-nvtx-dev
  - mpich
  - gxx=14
  - cmake=3.25  # The oldest that mezzo supports.
  - ninja
