add_library(mezzo_rewrites OBJECT
  AutocastForwardCheck.cpp
  CallGraph.cpp
  CheckTable.cpp
  Checks.cpp
  Edits.cpp
  Filters.cpp
  Findings.cpp
  FlowGraph.cpp
  LossPlanner.cpp
  LossPrecisionCheck.cpp
  ModelAnalysis.cpp
  Plan.cpp
  PlannedCheck.cpp
  PortableEdits.cpp
  Program.cpp
  ProgramPlanner.cpp
  RegionPlanner.cpp
  RuntimeInclude.cpp
  RuntimeNamespace.cpp
  ScaleBackwardCheck.cpp
  ScalingPlanner.cpp
  SharedCode.cpp
  StyleOption.cpp
  UnsteppedBackwards.cpp)
target_link_libraries(mezzo_rewrites PUBLIC mezzo_matchers)
target_precompile_headers(mezzo_rewrites REUSE_FROM mezzo_matchers)
mezzo_enable_warnings(mezzo_rewrites)
