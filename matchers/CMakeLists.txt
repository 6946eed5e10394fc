add_library(mezzo_matchers OBJECT
  Archives.cpp
  Calls.cpp
  ContainerTerms.cpp
  DatasetTerms.cpp
  Devices.cpp
  Expressions.cpp
  FactCollector.cpp
  FactsYaml.cpp
  FunctionFacts.cpp
  FunctionScanner.cpp
  GradientUses.cpp
  Hazards.cpp
  InactiveCode.cpp
  LibraryCalls.cpp
  Loaders.cpp
  LocalVersions.cpp
  Losses.cpp
  ModelTerms.cpp
  OpTerms.cpp
  Operands.cpp
  ScannedCalls.cpp
  Signatures.cpp
  SiteText.cpp
  SourceIndex.cpp
  StorageTerms.cpp
  TensorOps.cpp
  TermBuilder.cpp
  TermValues.cpp
  TorchApi.cpp
  TorchTypes.cpp
  TypeChoices.cpp
  WeightUses.cpp)
target_link_libraries(mezzo_matchers PUBLIC mezzo_clang)
target_precompile_headers(mezzo_matchers PRIVATE
  <clang/ASTMatchers/ASTMatchFinder.h> <clang/Lex/Preprocessor.h>)
mezzo_enable_warnings(mezzo_matchers)
