#pragma once

#include "matchers/facts/Facts.h"

#include <map>

namespace mezzo {

/// The checks, each of which has a file of the same name in rewrites/checks/.
/// The first enabled one reports a ProgramStaysFp32 of a check that is off.
enum class CheckId {
  AutocastForward,
  ScaleBackward,
  CastInput,
  FactoryDtype,
  RawDataAccess,
  ConstantRange,
  DtypeMismatch,
  Checkpoint,
  DataParallel
};

/// What a decision does at its site.
enum class Action {
  // These edit the source.
  OpenRegion,
  // Islands of fp32 inside a region.
  KeepProduct,
  KeepCustomFunction,
  KeepFunction,
  ReturnToRegion, ///< A layer that is called in the middle of an island.
  // For code that needs fp32 further on.
  UpcastResult,
  UpcastArgument,
  // Training.
  ConvertBackward,
  CheckBackward, ///< One that no step guards.
  ConvertDerivative,
  ConvertClip,
  ConvertValueClip,
  ConvertStep,
  // A clip and the step that follows it become one call.
  StepInClip,
  DropStep,
  StepIfNotClipped,
  AttachModel,
  // Mixed precision of the program's own.
  ConvertSwitch,
  ConvertExclusion,
  DropScale,
  PrepareCapture,
  // Weights that are, or may at run time be, 16-bit.
  ConvertModelCast,
  LowerWeights,
  DropTypeChoice,
  KeepLayer, ///< An island for a layer with 16-bit weights outside any region.
  MarkWeight,
  ConvertCheckpoint,
  // Several ranks.
  SaveOnOneRank,
  ShardLoader,
  WatchPass,
  UseOwnDevice,
  // Make a figure that of the global batch.
  GlobalMean,
  GlobalSum,
  GlobalCount,
  GlobalCountLessOne, ///< For the 31 of `(size + 31) / 32`.
  // Combine what a loop has collected. `Reason` names the object that does it.
  SumOverRanks,
  ListOverRanks,
  RowsOverRanks,
  MaxOverRanks,
  MinOverRanks,
  DropConstexpr,
  HandleFileOnce,
  // Explicit casts, in place of a region.
  LowerOperand,
  UpcastOperand,
  LowerFactory,
  SaturateMask,
  UpcastModelResult,
  // These only report.
  CallStaysFp32,          ///< No region is opened here.
  StaysFp32BetweenLayers, ///< Nor here, but the layers inside get regions.
  ProgramStaysFp32,       ///< This site prevents any conversion.
  Caution,
  Mismatch, ///< As written, this op throws.
};

inline bool edits(Action What) { return What < Action::CallStaysFp32; }

/// Whether the edit makes some code run in 16 bits.
inline bool lowers(Action What) {
  return What == Action::OpenRegion || What == Action::UpcastModelResult;
}

inline bool makesGlobal(Action What) {
  return What >= Action::GlobalMean && What <= Action::MinOverRanks;
}

/// Whether every program that runs the text must want this very edit.
inline bool needsAgreement(Action What) {
  return What == Action::ConvertBackward || What == Action::CheckBackward ||
         (What >= Action::ConvertStep && What <= Action::StepIfNotClipped) ||
         What == Action::ConvertSwitch || What == Action::DropScale ||
         What == Action::ConvertModelCast || What == Action::LowerWeights ||
         What == Action::LowerOperand || What == Action::LowerFactory ||
         What == Action::ShardLoader || makesGlobal(What);
}

/// A place that explains a decision.
struct Note {
  Span Where;
  std::string Text;
};

/// One check's edit or report at one site. It points into the facts.
struct Decision {
  CheckId Check;
  Action What;
  const Site *Subject;
  std::string Reason = {};
  std::vector<Note> Notes = {};
  /// For a cast: the program's own 16-bit type, if mezzo does not choose it.
  std::string Dtype = {};
  /// For ProgramStaysFp32: the program is left with mixed precision of its own.
  bool KeepsOwnPrecision = false;
};

inline Decision keepOwnPrecision(const Site &Cause, std::string Reason) {
  Decision Kept{CheckId::ScaleBackward, Action::ProgramStaysFp32, &Cause,
                std::move(Reason)};
  Kept.KeepsOwnPrecision = true;
  return Kept;
}

/// The edits that are ruled out, for instance by NOLINT, each with a clause
/// that says why. The planners work around them.
using Vetoes = std::map<std::pair<CheckId, Span>, std::string>;

} // namespace mezzo
