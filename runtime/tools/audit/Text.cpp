#include "Text.h"

#include <cmath>
#include <filesystem>
#include <iomanip>

namespace mezzo::audit {

static std::string withDecimals(double Value, int Decimals, const char *Unit) {
  if (std::isnan(Value))
    return "-";
  return text(std::fixed, std::setprecision(Decimals), Value, Unit);
}

std::string figure(double Value, int Digits) {
  if (std::isnan(Value))
    return "-";
  if (std::abs(Value) >= 1000 && std::abs(Value) < 1e8)
    return withDecimals(Value, 0, "");
  return text(std::setprecision(Digits), Value);
}

std::string percent(double Share) {
  if (Share == 0)
    return "0%";
  if (Share < 1e-4)
    return "<0.01%";
  if (Share < 0.01)
    return withDecimals(100 * Share, 2, "%");
  return withDecimals(100 * Share, Share < 0.1 ? 1 : 0, "%");
}

std::string ratio(double Value) { return withDecimals(Value, 2, "x"); }

std::string duration(double Seconds) {
  if (std::isnan(Seconds))
    return "-";
  return Seconds < 1 ? figure(1000 * Seconds) + " ms" : figure(Seconds) + " s";
}

std::string mebibytes(double Bytes) {
  return withDecimals(Bytes / (1 << 20), 0, " MiB");
}

std::string byteCount(int64_t Bytes) {
  auto Count = static_cast<double>(Bytes);
  for (const char *Unit : {" B", " KiB", " MiB"}) {
    if (Count < 999.5)
      return figure(Count) + Unit;
    Count /= 1024;
  }
  return figure(Count) + " GiB";
}

// Build systems give compilers absolute paths, which are long to read.
std::string nearby(const std::string &File) {
  std::error_code Ignored;
  const std::filesystem::path Relative =
      std::filesystem::path(File).lexically_relative(
          std::filesystem::current_path(Ignored));
  const bool IsBelow = !Relative.empty() && *Relative.begin() != "..";
  return IsBelow ? Relative.string() : File;
}

std::string sourceLine(const std::string &File, int Line) {
  return text(nearby(File), ':', Line);
}

std::string counted(size_t Count, const std::string &Noun) {
  return text(Count, ' ', Noun, Count == 1 ? "" : "s");
}

std::string joined(const std::vector<std::string> &Words,
                   const std::string &Separator) {
  std::string Whole;
  for (const std::string &Word : Words)
    Whole += (&Word == Words.data() ? "" : Separator) + Word;
  return Whole;
}

std::string printable(std::string Text) {
  for (char &Each : Text)
    if ((Each >= 0 && Each < ' ' && Each != '\n') || Each == '\x7f')
      Each = Each == '\t' ? ' ' : '?';
  return Text;
}

std::string escaped(const std::string &Text) {
  std::string Safe;
  for (const char Each : printable(Text)) {
    if (std::string_view("&<>\"'").find(Each) == std::string_view::npos)
      Safe += Each;
    else
      Safe += text("&#", int{Each}, ';');
  }
  return Safe;
}

} // namespace mezzo::audit
