// Copies the ranks' output line by line, each line under its rank's label.
#pragma once

#include "Descriptor.h"

#include <string>
#include <thread>
#include <vector>

namespace mezzo::run {

class LabelledStream {
public:
  LabelledStream(Descriptor From, int To, int Rank);
  const Descriptor &source() const { return Source; }
  /// Copies the whole lines that have arrived, and at the end what is left.
  void copy();

private:
  Descriptor Source;
  int Target;
  std::string Label;
  std::string Line;
  bool AfterReturn = false;
};

/// Copies on a thread of its own, so that a slow reader holds up only the ranks
/// that write. Its destructor waits for the end of every stream.
class Labeller {
public:
  explicit Labeller(std::vector<LabelledStream> Streams);
  ~Labeller() { Thread.join(); }

private:
  std::thread Thread;
};

} // namespace mezzo::run
