// The functions that add sites to the facts, grouped by the file that defines
// them. `Meaning` is what TorchApi says that the callee is.
#pragma once

#include "matchers/sites/FunctionFacts.h"

namespace mezzo {

// Archives.cpp: archives that the program fills and saves by hand.
void recordArchiveUse(Api Meaning, const clang::CallExpr &Call,
                      const CallValues &Passed, FunctionFacts &Facts);

// Devices.cpp: where a program names the device that it runs on.
void recordDeviceUse(const clang::CallExpr &Call, FunctionFacts &Facts);
void recordDeviceUse(const clang::CXXConstructExpr &Construction,
                     FunctionFacts &Facts);

// FigureUses.cpp: what a function, or a global's initialiser, does with
// figures.
void recordFigures(const clang::Decl &Definition, FunctionFacts &Facts);

// Files.cpp: where a program writes, changes or reads a file by its name.
void recordFileUse(const clang::CallExpr &Call, FunctionFacts &Facts);
void recordFileUse(const clang::CXXConstructExpr &Construction,
                   FunctionFacts &Facts);

// ForeignCalls.cpp: what another library may do with the tensors, models and
// optimizers that it is given.
void recordForeignCall(const clang::CallExpr &Call, const Values &Inputs,
                       FunctionFacts &Facts);
void recordForeignCall(const clang::CXXConstructExpr &Construction,
                       const Values &Inputs, FunctionFacts &Facts);

/// Stands for the `forward` of a foreign module in a container, if that needs
/// fp32.
std::optional<Function> foreignHazardIn(const clang::FunctionDecl &Forward,
                                        UnitContext &File);

// Hazards.cpp: calls that need fp32, or that rule out any conversion.
void recordHazards(Api Meaning, const clang::CallExpr &Call,
                   const CallValues &Passed, FunctionFacts &Facts);

/// For code that runs some of its work on other threads.
void recordThreads(const clang::Stmt &Launch, FunctionFacts &Facts);

// Loaders.cpp: where data loaders are made and read. Returns the site that the
// call's result comes from, or null.
const Site *recordLoaderUse(Api Meaning, const clang::CallExpr &Call,
                            const Values &Inputs, FunctionFacts &Facts);

// Operands.cpp: a site for each tensor operand of a library op.
Values recordOperands(OpKind Op, const clang::CallExpr &Call,
                      FunctionFacts &Facts);

// OwnSwitches.cpp: `at::autocast`'s switches, and the capture of a CUDA graph.
void recordOwnSwitch(Api Meaning, const clang::CallExpr &Call,
                     FunctionFacts &Facts);
void recordOwnSwitch(const clang::CXXConstructExpr &Construction,
                     FunctionFacts &Facts);

// Signatures.cpp: a function's role, annotation, parameters and overrides.
void describeSignature(const clang::FunctionDecl &Definition,
                       FunctionFacts &Facts);

// Totals.cpp: the variables that a loop only adds to. `Index` is that of a
// statement in the block.
void recordTotals(const clang::CompoundStmt &Block, unsigned Index,
                  FunctionFacts &Facts);

// TypeChoices.cpp: where the program names a type that may be 16-bit. This one
// finds the argument that is written as a ScalarType, or gives null.
const clang::Expr *scalarTypeIn(llvm::ArrayRef<const clang::Expr *> Arguments);

/// For an op or options that are given a type which may be 16-bit.
const Site *recordTypeChoice(const clang::CallExpr &Call, FunctionFacts &Facts);

const Site *recordTypeChoice(const clang::CXXConstructExpr &Options,
                             FunctionFacts &Facts);
void record16BitType(const clang::Expr &Constant, FunctionFacts &Facts);

// WeightUses.cpp: calls that read, cast, save or load weights and gradients.
// Returns the site that the call's result comes from, or null.
const Site *recordWeightUses(Api Meaning, const clang::CallExpr &Call,
                             const CallValues &Passed, FunctionFacts &Facts);

} // namespace mezzo
