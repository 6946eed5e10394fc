add_library(mezzo_tidy STATIC
  cache/HeaderCache.cpp
  cache/PchBuilder.cpp
  cache/Preamble.cpp
  cache/Precompiled.cpp
  cache/SilentRun.cpp
  driver/BrokenEdits.cpp
  driver/CommandLine.cpp
  driver/CompileCommands.cpp
  driver/CompilerFlags.cpp
  driver/Configuration.cpp
  driver/ConfigurationQueries.cpp
  driver/Conversion.cpp
  driver/CudaCommands.cpp
  driver/GccInstallation.cpp
  driver/Inclusions.cpp
  driver/LoadedChecks.cpp
  driver/OtherSources.cpp
  driver/ParseCache.cpp
  driver/Parsing.cpp
  driver/Planning.cpp
  driver/Project.cpp
  driver/RealPaths.cpp
  driver/ReplacedFiles.cpp
  driver/Subprocess.cpp
  driver/WorkerPool.cpp
  integration/ArchiveMembers.cpp
  integration/CompileStep.cpp
  integration/CopiedProject.cpp
  integration/CopyText.cpp
  integration/LinkStep.cpp
  integration/Manifest.cpp
  integration/ObjectTable.cpp
  integration/OutputFolder.cpp
  integration/PlanStep.cpp
  integration/Steps.cpp
  integration/UnitCopier.cpp
  output/Depfile.cpp
  output/FileWriter.cpp
  output/Fixes.cpp
  output/Reporter.cpp
  output/Summary.cpp
  output/UnifiedDiff.cpp)
target_link_libraries(mezzo_tidy PUBLIC mezzo_matchers mezzo_rewrites mezzo_clang_libraries)
target_precompile_headers(mezzo_tidy REUSE_FROM mezzo_matchers)
mezzo_enable_warnings(mezzo_tidy)
target_compile_definitions(mezzo_tidy PRIVATE MEZZO_VERSION="${PROJECT_VERSION}"
  MEZZO_CLANG_RESOURCE_DIR="${LLVM_LIBRARY_DIR}/clang/${LLVM_VERSION_MAJOR}")

add_executable(mezzo-tidy Main.cpp)
target_link_libraries(mezzo-tidy PRIVATE mezzo_tidy)
# A plugin that --load names takes clang-tidy's classes from this program, so it exports them all.
set_target_properties(mezzo-tidy PROPERTIES
  ENABLE_EXPORTS ON
  LINK_LIBRARY_OVERRIDE_clangTidy WHOLE_ARCHIVE
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
  INSTALL_RPATH ${LLVM_LIBRARY_DIR})
mezzo_enable_warnings(mezzo-tidy)

add_library(mezzo-tidy-plugin MODULE plugin/Plugin.cpp)
target_link_libraries(mezzo-tidy-plugin PRIVATE mezzo_matchers mezzo_rewrites)
set_target_properties(mezzo-tidy-plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_precompile_headers(mezzo-tidy-plugin REUSE_FROM mezzo_matchers)
mezzo_enable_warnings(mezzo-tidy-plugin)

install(TARGETS mezzo-tidy-plugin DESTINATION ${CMAKE_INSTALL_LIBDIR})

# The tool looks for the runtime's headers in ../include, so the build folder has them too.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/runtime/include/mezzo ${PROJECT_BINARY_DIR}/include/mezzo SYMBOLIC)

install(DIRECTORY cuda-fallbacks DESTINATION share/mezzo)
file(COPY cuda-fallbacks DESTINATION ${PROJECT_BINARY_DIR}/share/mezzo)
