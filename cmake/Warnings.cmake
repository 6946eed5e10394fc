option(MEZZO_WERROR "Treat compiler warnings in mezzo's source as errors" OFF)

function(mezzo_enable_warnings target)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow>")
  set_target_properties(${target} PROPERTIES COMPILE_WARNING_AS_ERROR ${MEZZO_WERROR})
endfunction()
