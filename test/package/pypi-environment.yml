# A host whose LibTorch comes from PyPI, with neither Highway nor MPI. That torch is built with CUDA,
# so its CMake files ask for the toolkit, though no GPU is needed.
name: mezzo-pypi
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx=14
  - cmake
  - ninja
  - clangdev=21
  - llvmdev=21
  - nlohmann_json
  - rapidjson
  - cli11
  - xxhash
  - cuda-version=13.0
  - cuda-nvcc
  - cuda-cudart-dev
  - cuda-nvrtc-dev
  - cuda-nvtx-dev
  - cuda-libraries-dev
  - python=3.12
  - pip
  - pip:
      - torch==2.16.*
