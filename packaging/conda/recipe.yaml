# Builds the checkout that holds it. See docs/installing.md.
context:
  version: 0.1.0

package:
  name: mezzo
  version: ${{ version }}

source:
  path: ../..

build:
  number: 0
  skip: not linux
  script:
    env:
      MEZZO_CMAKE_ARGS: ${{ env.get("MEZZO_CMAKE_ARGS", default="") }}
    content:
      - cmake -B build -G Ninja $CMAKE_ARGS -DCMAKE_BUILD_TYPE=Release $MEZZO_CMAKE_ARGS
      - cmake --build build --parallel "$CPU_COUNT"
      - cmake --install build

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - ${{ stdlib('c') }}
    - cmake >=3.25
    - ninja
  host:
    - libtorch ${{ libtorch_version }} cpu*
    - libhwy >=1.2
    - nlohmann_json >=3.11
    - rapidjson >=1.1
    - cli11 >=2.1
    - xxhash >=0.8
    - mpich >=4.2
    - clangdev 21.*
    - llvmdev 21.*
  # The host's packages add their own libraries, and hold LibTorch to its minor version.
  run:
    - clang-21  # Clang's own headers, such as <stddef.h>.
  ignore_run_exports:
    by_name:
      - xxhash  # Only its header is used.

tests:
  - package_contents:
      bin: [mezzo-tidy, mezzo-run, mezzo-audit]
      include: [mezzo/mezzo.h]
      files: [lib/libmezzo.so, lib/cmake/mezzo/mezzoConfig.cmake, lib/pkgconfig/mezzo.pc]
  - script:
      - for program in "$PREFIX"/bin/mezzo-*; do "$program" --version | grep -F "${{ version }}"; done

about:
  summary: Converts C++ LibTorch training programs to mixed precision
  license: Apache-2.0
  license_file: LICENSE
