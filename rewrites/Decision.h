#pragma once

#include "matchers/Facts.h"

#include <map>

namespace mezzo {

/// Each topic belongs to one check.
enum class Topic { Regions, Losses, Scaling };

enum class Action {
  // These edit the source.
  OpenRegion,
  KeepProduct, ///< In fp32, inside a region.
  KeepLoss,
  KeepLossTerm,
  ReturnToRegion, ///< A layer that is called in the middle of a loss.
  ConvertBackward,
  ConvertClip,
  ConvertStep,
  AttachModel,
  // These only report.
  Decline,  ///< This site stays in fp32.
  Descend,  ///< So does this, but the layers that it calls get regions.
  Withhold, ///< The whole program does, because of this site.
  Caution,
  Mismatch, ///< As written, this op throws.
};

inline bool edits(Action What) { return What < Action::Decline; }

/// Whether the edit makes some code run in 16 bits.
inline bool lowers(Action What) { return What == Action::OpenRegion; }

/// Whether every program that runs the text must want this very edit.
inline bool needsAgreement(Action What) {
  return What == Action::ConvertBackward || What == Action::ConvertStep;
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
};

/// Sites that must not be edited, each with a clause that says why.
using Vetoes = std::map<std::pair<Topic, Span>, std::string>;

} // namespace mezzo
