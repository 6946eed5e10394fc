# PyPI's newest torch. It is built with CUDA, so its CMake files ask for the toolkit.
name: mezzo-libtorch-2.16
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx=14
  - cmake
  - ninja
  - nlohmann_json
  - rapidjson
  - cli11
  - xxhash
  - mpich
  - gtest
  - gmock
  - cuda-version=13.0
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
      - torch==2.16.*
