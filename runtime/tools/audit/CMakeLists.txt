add_library(mezzo-audit-guard MODULE GuardedCalls.cpp GuardedReads.cpp Overlay.cpp OverlayTree.cpp)
target_include_directories(mezzo-audit-guard PRIVATE ${PROJECT_SOURCE_DIR}/runtime/src)
target_compile_features(mezzo-audit-guard PRIVATE cxx_std_17)
target_compile_options(mezzo-audit-guard PRIVATE -fno-exceptions)
target_link_libraries(mezzo-audit-guard PRIVATE ${CMAKE_DL_LIBS})
target_link_options(mezzo-audit-guard PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL)
set_target_properties(mezzo-audit-guard PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
mezzo_enable_warnings(mezzo-audit-guard)

add_executable(mezzo-audit
  ../run/Descendants.cpp
  ../run/Descriptor.cpp
  Audit.cpp
  AuditMain.cpp
  Charts.cpp
  CommandLine.cpp
  Comparison.cpp
  Findings.cpp
  Guard.cpp
  JsonReport.cpp
  Libraries.cpp
  Ops.cpp
  OutputFile.cpp
  Page.cpp
  Places.cpp
  Process.cpp
  Profile.cpp
  ProfileTables.cpp
  Progress.cpp
  Report.cpp
  Run.cpp
  Stretches.cpp
  TerminalReport.cpp
  Text.cpp
  Trace.cpp)
find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
target_include_directories(mezzo-audit PRIVATE ../run)
target_link_libraries(mezzo-audit PRIVATE mezzo_audit_record CLI11::CLI11 nlohmann_json::nlohmann_json)
add_dependencies(mezzo-audit mezzo-audit-guard)
file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(mezzo-audit PRIVATE MEZZO_VERSION="${PROJECT_VERSION}"
  MEZZO_LIBRARIES_FROM_PROGRAMS="${libraries}" MEZZO_GUARD="$<TARGET_FILE_NAME:mezzo-audit-guard>")
set_target_properties(mezzo-audit PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
  UNITY_BUILD ${MEZZO_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 13)
mezzo_enable_warnings(mezzo-audit)

install(TARGETS mezzo-audit)
install(TARGETS mezzo-audit-guard DESTINATION ${CMAKE_INSTALL_LIBDIR})
