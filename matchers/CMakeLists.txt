add_library(mezzo_matchers OBJECT
  FactCollector.cpp
  facts/FactsYaml.cpp
  sites/Archives.cpp
  sites/Constants.cpp
  sites/Devices.cpp
  sites/FigureReaders.cpp
  sites/FigureUses.cpp
  sites/Files.cpp
  sites/FollowingStep.cpp
  sites/ForeignCalls.cpp
  sites/Formulas.cpp
  sites/FunctionFacts.cpp
  sites/FunctionScanner.cpp
  sites/GradientUses.cpp
  sites/Hazards.cpp
  sites/InactiveCode.cpp
  sites/LibraryCalls.cpp
  sites/Loaders.cpp
  sites/LocalVersions.cpp
  sites/Losses.cpp
  sites/Operands.cpp
  sites/Places.cpp
  sites/ScannedCalls.cpp
  sites/Signatures.cpp
  sites/SiteText.cpp
  sites/StateUses.cpp
  sites/Totals.cpp
  sites/TypeChoices.cpp
  sites/Updates.cpp
  sites/WeightUses.cpp
  terms/ContainerTerms.cpp
  terms/DatasetTerms.cpp
  terms/ModelTerms.cpp
  terms/OpTerms.cpp
  terms/StorageTerms.cpp
  terms/TermBuilder.cpp
  terms/TermValues.cpp
  torch/Calls.cpp
  torch/Expressions.cpp
  torch/SourceIndex.cpp
  torch/TensorOps.cpp
  torch/TorchApi.cpp
  torch/TorchTypes.cpp)
target_link_libraries(mezzo_matchers PUBLIC mezzo_clang)
target_precompile_headers(mezzo_matchers PRIVATE
  <clang/ASTMatchers/ASTMatchFinder.h> <clang/Lex/Preprocessor.h>)
mezzo_enable_warnings(mezzo_matchers)
