add_library(mezzo_rewrites STATIC
  AutocastForwardCheck.cpp
  CallGraph.cpp
  CheckTable.cpp
  Checks.cpp
  Edits.cpp
  Findings.cpp
  FlowGraph.cpp
  LossPlanner.cpp
  LossPrecisionCheck.cpp
  ModelAnalysis.cpp
  Plan.cpp
  PlannedCheck.cpp
  Program.cpp
  ProgramPlanner.cpp
  RegionPlanner.cpp
  RuntimeInclude.cpp
  ScaleBackwardCheck.cpp
  ScalingPlanner.cpp
  UnsteppedBackwards.cpp)
target_link_libraries(mezzo_rewrites PUBLIC mezzo_matchers)
target_precompile_headers(mezzo_rewrites REUSE_FROM mezzo_matchers)
mezzo_enable_warnings(mezzo_rewrites)
