add_executable(mezzo-run RunMain.cpp)
target_link_libraries(mezzo-run PRIVATE mezzo_config)
target_compile_definitions(mezzo-run PRIVATE MEZZO_VERSION="${PROJECT_VERSION}")
set_target_properties(mezzo-run PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
mezzo_enable_warnings(mezzo-run)

install(TARGETS mezzo-run)
