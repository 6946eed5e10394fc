#include "Labeller.h"

#include <algorithm>
#include <poll.h>

namespace mezzo::run {

constexpr size_t LongestLine = 1 << 20;

LabelledStream::LabelledStream(Descriptor From, int To, int Rank)
    : Source(std::move(From)), Target(To),
      Label("[rank " + std::to_string(Rank) + "] ") {}

void LabelledStream::copy() {
  std::string Output;
  const auto EndLine = [&](char Ending) {
    Output += Label + Line + Ending;
    Line.clear();
    AfterReturn = Ending == '\r';
  };
  for (const char Letter : Source.readSome()) {
    if (Letter == '\n' && AfterReturn && Line.empty()) {
      Output += Letter;
      AfterReturn = false;
    } else if (Letter == '\n' || Letter == '\r') {
      // A progress bar ends its lines with a bare carriage return.
      EndLine(Letter);
    } else {
      if (Line.size() == LongestLine)
        EndLine('\n');
      Line += Letter;
    }
  }
  if (!Source.isOpen() && !Line.empty())
    EndLine('\n');
  writeAll(Target, Output);
}

static void copyUntilEnd(std::vector<LabelledStream> Streams) {
  const auto IsOpen = [](const LabelledStream &Stream) {
    return Stream.source().isOpen();
  };
  std::vector<pollfd> Sources(Streams.size());
  while (std::any_of(Streams.begin(), Streams.end(), IsOpen)) {
    for (size_t I = 0; I < Streams.size(); ++I)
      Sources[I] = {Streams[I].source().get(), POLLIN, 0};
    poll(Sources.data(), Sources.size(), -1);
    for (size_t I = 0; I < Streams.size(); ++I)
      if (Sources[I].revents != 0)
        Streams[I].copy();
  }
}

Labeller::Labeller(std::vector<LabelledStream> Streams)
    : Thread(copyUntilEnd, std::move(Streams)) {}

} // namespace mezzo::run
