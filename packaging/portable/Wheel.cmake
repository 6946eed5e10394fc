# Run by CPack, to pack the installed files as a wheel. They are all "data", which pip puts at the
# top of the environment. CMake searches there once its bin/ is on the PATH.
cmake_minimum_required(VERSION 3.25...4.4)

set(name mezzo-${CPACK_PACKAGE_VERSION})
set(tag py3-none-manylinux_2_28_${CPACK_MEZZO_PROCESSOR})
set(wheel "${CPACK_TOPLEVEL_DIRECTORY}/wheel")

file(MAKE_DIRECTORY "${wheel}/${name}.data")
file(RENAME "${CPACK_TEMPORARY_DIRECTORY}" "${wheel}/${name}.data/data")
file(WRITE "${wheel}/${name}.dist-info/WHEEL" "\
Wheel-Version: 1.0
Generator: cpack
Root-Is-Purelib: false
Tag: ${tag}
")
file(WRITE "${wheel}/${name}.dist-info/METADATA" "\
Metadata-Version: 2.1
Name: mezzo
Version: ${CPACK_PACKAGE_VERSION}
Summary: Converts C++ LibTorch training programs to mixed precision
License: Apache-2.0
")

execute_process(COMMAND python -I -m wheel pack "${wheel}" --dest-dir "${CPACK_TOPLEVEL_DIRECTORY}"
  COMMAND_ERROR_IS_FATAL ANY)
set(CPACK_EXTERNAL_BUILT_PACKAGES "${CPACK_TOPLEVEL_DIRECTORY}/${name}-${tag}.whl")
