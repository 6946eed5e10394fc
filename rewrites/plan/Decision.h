#pragma once

#include "matchers/facts/Facts.h"

#include <map>

namespace mezzo {

/// Each topic belongs to one check.
enum class Topic {
  Regions,
  Losses,
  Scaling,
  Inputs,
  Factories,
  RawAccess,
  Constants,
  Mismatches,
  Checkpoints,
  Ranks
};

enum class Action {
  // These edit the source.
  OpenRegion,
  // Islands of fp32 inside a region.
  KeepProduct,
  KeepLoss,
  KeepLossTerm,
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
  ConvertStep,
  AttachModel,
  // Weights that are, or may at run time be, 16-bit.
  ConvertModelCast,
  LowerWeights,
  DropTypeChoice,
  WidenWeights, ///< An island around a layer that is outside every region.
  MarkWeight,
  MarkGradient,
  ConvertCheckpoint,
  // Several ranks.
  WriteOnce,
  ShareLoader,
  UseOwnDevice,
  // Explicit casts, in place of a region.
  LowerOperand,
  UpcastOperand,
  LowerFactory,
  SaturateMask,
  LeaveModel,
  // These only report.
  Decline,  ///< This site stays in fp32.
  Descend,  ///< So does this, but the layers that it calls get regions.
  Withhold, ///< The whole program does, because of this site.
  Caution,
  Mismatch, ///< As written, this op throws.
};

inline bool edits(Action What) { return What < Action::Decline; }

/// Whether the edit makes some code run in 16 bits.
inline bool lowers(Action What) {
  return What == Action::OpenRegion || What == Action::LeaveModel;
}

/// Whether every program that runs the text must want this very edit.
inline bool needsAgreement(Action What) {
  return What == Action::ConvertBackward || What == Action::CheckBackward ||
         What == Action::ConvertStep || What == Action::ConvertModelCast ||
         What == Action::LowerWeights || What == Action::LowerOperand ||
         What == Action::LowerFactory || What == Action::ShareLoader;
}

/// A place that explains a decision.
struct Note {
  Span Where;
  std::string Text;
};

/// What happens at one site. It points into the facts.
struct Decision {
  Topic About;
  Action What;
  const Site *Subject;
  std::string Reason = {};
  std::vector<Note> Notes = {};
  /// For a cast: the program's own 16-bit type, if mezzo does not choose it.
  std::string Dtype = {};
};

/// Sites that must not be edited, each with a clause that says why.
using Vetoes = std::map<std::pair<Topic, Span>, std::string>;

} // namespace mezzo
