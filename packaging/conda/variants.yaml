# A package serves one minor version of LibTorch. This takes the newest.
libtorch_version: [">=2.3"]
c_compiler: [gcc]
c_compiler_version: ["14"]
cxx_compiler: [gxx]
cxx_compiler_version: ["14"]
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]
