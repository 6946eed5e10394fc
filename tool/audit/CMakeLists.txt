add_executable(mezzo-audit
  ../run/Descendants.cpp
  ../run/Descriptor.cpp
  Audit.cpp
  AuditMain.cpp
  Charts.cpp
  CommandLine.cpp
  Comparison.cpp
  Findings.cpp
  JsonReport.cpp
  Libraries.cpp
  Ops.cpp
  OutputFile.cpp
  Page.cpp
  Process.cpp
  Progress.cpp
  Report.cpp
  Run.cpp
  TerminalReport.cpp
  Text.cpp)
find_package(nlohmann_json 3.11 REQUIRED)
target_include_directories(mezzo-audit PRIVATE ../run)
target_link_libraries(mezzo-audit PRIVATE mezzo_audit_record nlohmann_json::nlohmann_json)
target_compile_definitions(mezzo-audit PRIVATE MEZZO_VERSION="${PROJECT_VERSION}")
set_target_properties(mezzo-audit PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
  UNITY_BUILD ${MEZZO_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 11)
mezzo_enable_warnings(mezzo-audit)

install(TARGETS mezzo-audit)
