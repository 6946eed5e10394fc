// Numbers and names, as the reports write them.
#pragma once

#include <cstdint>
#include <sstream>
#include <string>
#include <vector>

namespace mezzo::audit {

template <class... Parts> std::string text(const Parts &...Each) {
  std::ostringstream Stream;
  (Stream << ... << Each);
  return Stream.str();
}

/// These give "-" for NaN, which stands for a figure that is not known.
std::string figure(double Value, int Digits = 3);
std::string percent(double Share);
std::string ratio(double Value);
std::string duration(double Seconds);
std::string mebibytes(double Bytes);
/// In the unit that suits it.
std::string byteCount(int64_t Bytes);

/// The path from the current folder, if the file lies below that.
std::string nearby(const std::string &File);
/// As in "train.cpp:31".
std::string sourceLine(const std::string &File, int Line);

/// As in "1 step" and "2 steps".
std::string counted(size_t Count, const std::string &Noun);
std::string joined(const std::vector<std::string> &Words,
                   const std::string &Separator);

/// Replaces control characters, which a terminal would obey. Newlines stay.
std::string printable(std::string Text);
/// Escapes text for an HTML element's content or an attribute's value.
std::string escaped(const std::string &Text);

} // namespace mezzo::audit
