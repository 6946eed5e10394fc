# The oldest of everything: PyPI's torch 2.3, which has the old C++ ABI, with CUDA 12 and GCC 12.
name: mezzo-libtorch-2.3
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx=12
  - cmake
  - ninja
  - nlohmann_json
  - rapidjson
  - cli11
  - xxhash
  - mpich
  - gtest
  - gmock
  - cuda-version=12.4
  - cuda-nvcc
  - cuda-cudart-dev
  - cuda-nvrtc-dev
  - cuda-nvtx-dev
  - cuda-libraries-dev
  - python=3.12
  - pytest
  - pip
  - pip:
      - --no-compile
      - torch==2.3.*
