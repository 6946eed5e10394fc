// Finds the line of the program's own code in a call stack, with addr2line.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace mezzo::audit {

struct Place {
  /// As in "train.cpp:31". Empty without debug information.
  std::string Line;
  std::string Function;
  std::string Binary;

  /// The line, or else the function.
  const std::string &name() const { return Line.empty() ? Function : Line; }
};

class Places {
public:
  /// Throws AuditError if addr2line cannot be started.
  void read(const std::string &Binary, const std::set<uint64_t> &Addresses);

  /// Empty if the call was not read, or if it is in code from the headers of
  /// LibTorch, mezzo or the standard library.
  std::optional<Place> of(const std::string &Binary, uint64_t Address) const;

  /// Whether addr2line has left out functions that were inlined in it.
  bool isMisread(const std::string &Binary) const {
    return Misread.count(Binary) > 0;
  }

private:
  std::set<std::string> Misread;
  std::map<std::pair<std::string, uint64_t>, Place> Known;
};

} // namespace mezzo::audit
