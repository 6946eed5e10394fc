# Everything that builds, tests and lints mezzo. `./dev` creates this environment on first use.
# On a host with an NVIDIA GPU it drops the line marked [cpu] and enables those marked [cuda].
name: mezzo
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
  # [cuda] - nccl
  - libhwy>=1.2
  - nlohmann_json>=3.11
  - rapidjson>=1.1
  - cli11>=2.1
  - xxhash>=0.8
  - mpich>=4.2  # Between CPU ranks.
  - clangdev=21
  - llvmdev=21
  - clang-tools=21
  - gxx=14
  - cmake>=3.25
  - ninja
  - ccache
  - gtest
  - gmock
  - lit
  - python=3.12
  - pytest
  - tensorboard  # With safetensors, the real readers of what the runtime writes.
  - safetensors
  - ruff
  - mypy
  - shellcheck
