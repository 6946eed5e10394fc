// One line of PMI-1, the protocol between an MPICH process and its launcher:
// "cmd=get key=name". mezzo-run serves it too.
#pragma once

#include <string>

namespace mezzo::transport {

/// The value of `name` in `line`, or empty.
inline std::string pmi_field(const std::string& line, const std::string& name) {
  const size_t found = (' ' + line).find(' ' + name + '=');
  if (found == std::string::npos) return "";
  const size_t start = found + name.size() + 1;
  return line.substr(start, line.find(' ', start) - start);
}

}  // namespace mezzo::transport
