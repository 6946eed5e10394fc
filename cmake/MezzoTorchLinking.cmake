include(${CMAKE_CURRENT_LIST_DIR}/MezzoAbi.cmake)

function(_mezzo_torch_link_options out)
  # pip's torch brings its own NCCL and cuDNN. Unless it is told, the linker checks a program against
  # the CUDA toolkit's older ones, and fails.
  get_filename_component(torch_prefix "${Torch_DIR}/../../.." ABSOLUTE)
  file(GLOB options LIST_DIRECTORIES true "${torch_prefix}/../nvidia/*/lib")
  list(TRANSFORM options PREPEND "LINKER:-rpath-link,")
  # It also exports a partial copy of std::filesystem, whose remove_all crashes. The loader takes the
  # first definition that it finds, so the real one must come before.
  _mezzo_torch_abi(abi)
  if(abi MATCHES "cxx11|old")
    list(APPEND options "LINKER:--push-state,--no-as-needed,-lstdc++,--pop-state")
  endif()
  set(${out} "${options}" PARENT_SCOPE)
endfunction()

# For programs, and not for the runtime itself. In runtime/src, torch_compat/raw_pointers.h and
# optim/groups.cpp say why.
function(_mezzo_wrap_link_options out)
  set(options
    8data_ptrIfEEPT_v
    16mutable_data_ptrIfEEPT_v
    14const_data_ptrIfEEPKT_v
    14const_data_ptrIfLi0EEEPKT_v
    14const_data_ptrIKfEEPKT_v
    14const_data_ptrIKfLi0EEEPKNSt12remove_constIT_E4typeEv)
  list(TRANSFORM options PREPEND "LINKER:--wrap=_ZNK2at10TensorBase")
  list(APPEND options
    "LINKER:--wrap=_ZN5torch5optim9Optimizer15add_param_groupERKNS0_19OptimizerParamGroupE")
  set(${out} "${options}" PARENT_SCOPE)
endfunction()

# LibTorch 2.14 needs C++20, but does not pass that on to what links it.
function(_mezzo_pass_on_torch_standard standard)
  if(standard GREATER 17)
    set_property(TARGET torch APPEND PROPERTY INTERFACE_COMPILE_FEATURES cxx_std_${standard})
  endif()
endfunction()
