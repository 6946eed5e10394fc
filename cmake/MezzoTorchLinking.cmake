# pip's torch brings its own NCCL and cuDNN. Unless it is told, the linker checks a program against
# the CUDA toolkit's older ones, and fails.
function(_mezzo_torch_link_options out)
  get_filename_component(torch_prefix "${Torch_DIR}/../../.." ABSOLUTE)
  file(GLOB options LIST_DIRECTORIES true "${torch_prefix}/../nvidia/*/lib")
  list(TRANSFORM options PREPEND "LINKER:-rpath-link,")
  set(${out} "${options}" PARENT_SCOPE)
endfunction()

# LibTorch 2.14 needs C++20, but does not pass that on to what links it.
function(_mezzo_pass_on_torch_standard standard)
  if(standard GREATER 17)
    set_property(TARGET torch APPEND PROPERTY INTERFACE_COMPILE_FEATURES cxx_std_${standard})
  endif()
endfunction()
