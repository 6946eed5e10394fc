# mezzo-audit reads what the runtime writes, without LibTorch.
add_library(mezzo_audit_record STATIC encoding.cpp)
target_include_directories(mezzo_audit_record PUBLIC ..)
target_compile_features(mezzo_audit_record PUBLIC cxx_std_17)
target_link_libraries(mezzo_audit_record PRIVATE nlohmann_json::nlohmann_json)
set_target_properties(mezzo_audit_record PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
mezzo_enable_warnings(mezzo_audit_record)
