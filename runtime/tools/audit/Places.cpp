#include "Places.h"

#include "Process.h"
#include "Text.h"

#include <algorithm>
#include <array>
#include <cxxabi.h>
#include <memory>

namespace mezzo::audit {

static bool isLibraryHeader(const std::string &File) {
  constexpr std::array Folders{
      "/include/ATen/",  "/include/c10/", "/include/torch/csrc/",
      "/include/mezzo/", "/include/c++/", "/include/torch/headeronly/"};
  return std::any_of(Folders.begin(), Folders.end(), [&](const char *Folder) {
    return File.find(Folder) != std::string::npos;
  });
}

/// A mangled name starts with its namespace, whatever the function returns.
static bool isLibraryFunction(const std::string &Mangled) {
  if (Mangled.rfind("_Z", 0) != 0)
    return Mangled == "_start";
  const size_t Start =
      std::min(Mangled.find_first_not_of("_ZNKVRO"), Mangled.size());
  constexpr std::array Spaces{"S",    "9__gnu_cxx", "2at",
                              "3c10", "5torch",     "5mezzo"};
  return std::any_of(Spaces.begin(), Spaces.end(), [&](const char *Space) {
    return Mangled.rfind(Space, Start) == Start;
  });
}

/// Keeps one "()" of each outermost pair, and nothing of "<>" and "[]". Empty
/// if the brackets do not pair up.
static std::string withoutArguments(const std::string &Signature) {
  constexpr std::string_view Operator = "operator";
  std::string Short;
  int Depth = 0;
  for (size_t I = 0; I < Signature.size(); ++I) {
    const char Each = Signature[I];
    if (Signature.compare(I, Operator.size(), Operator) == 0) {
      const size_t End =
          std::min(Signature.find_first_not_of("<>-=[]", I + Operator.size()),
                   Signature.size());
      if (Depth == 0)
        Short.append(Signature, I, End - I);
      I = End - 1;
    } else if (Each == '(' || Each == '<' || Each == '[') {
      if (Depth++ == 0 && Each == '(')
        Short += "()";
    } else if (Each == ')' || Each == '>' || Each == ']') {
      --Depth;
    } else if (Depth == 0) {
      Short += Each;
    }
  }
  return Depth == 0 ? Short : "";
}

/// As in "Net::forward()". A whole signature can be wider than a terminal.
static std::string functionName(const std::string &Symbol) {
  const std::unique_ptr<char, void (*)(void *)> Plain(
      Symbol.rfind("_Z", 0) == 0
          ? abi::__cxa_demangle(Symbol.c_str(), nullptr, nullptr, nullptr)
          : nullptr,
      std::free);
  // The compiler's copies of a function end as in ".cold".
  if (!Plain)
    return Symbol.substr(0, Symbol.find('.'));
  std::string Signature = Plain.get();
  constexpr std::string_view Anonymous = "(anonymous namespace)::";
  for (size_t At = 0; (At = Signature.find(Anonymous)) != std::string::npos;)
    Signature.erase(At, Anonymous.size());
  // The other words are a template's return type and qualifiers.
  std::istringstream Words(withoutArguments(Signature));
  std::string Name;
  for (std::string Word; Words >> Word;)
    if (Word.rfind("const::", 0) == 0)
      Name += Word.substr(Word.find(':'));
    else if (Word.find('(') != std::string::npos)
      Name = Word;
  const bool IsWhole = Name.find("operator") != std::string::npos ||
                       Signature.find("operator ") == std::string::npos;
  return IsWhole && Name.find_first_not_of("()") == 0 ? Name : Signature;
}

namespace {

/// A function that an address lies in, or that was inlined there.
struct SourceFrame {
  std::string Function;
  std::string File;
  int Line = 0;
};

} // namespace

/// \p Text is as in "main at /src/train.cpp:31 (discriminator 2)".
static SourceFrame frameIn(const std::string &Text) {
  const size_t At = Text.find(" at "), Colon = Text.rfind(':');
  if (At == std::string::npos || Colon == std::string::npos || Colon < At)
    return {"??", "", 0};
  const std::filesystem::path File = Text.substr(At + 4, Colon - At - 4);
  SourceFrame Frame{Text.substr(0, At), File.lexically_normal()};
  std::istringstream(Text.substr(Colon + 1)) >> Frame.Line;
  return Frame;
}

/// Each address's frames, the innermost first.
static std::map<uint64_t, std::vector<SourceFrame>>
framesAt(const std::string &Binary, const std::set<uint64_t> &Addresses) {
  // GNU's misses some of the functions that Clang has inlined.
  std::vector<std::string> Command{
      programNamed("llvm-addr2line").empty() ? "addr2line" : "llvm-addr2line",
      "-afip", "-e", Binary};
  for (const uint64_t Address : Addresses)
    Command.push_back(text("0x", std::hex, Address));
  std::istringstream Output(outputOf(Command, {{"DEBUGINFOD_URLS", ""}}));

  constexpr std::string_view Outer = " (inlined by) ";
  std::map<uint64_t, std::vector<SourceFrame>> Frames;
  uint64_t Address = 0;
  for (std::string Line; std::getline(Output, Line);) {
    if (Line.rfind("0x", 0) == 0) {
      std::istringstream(Line) >> std::hex >> Address;
      Frames[Address].push_back(frameIn(Line.substr(Line.find(' ') + 1)));
    } else if (Line.rfind(Outer, 0) == 0) {
      Frames[Address].push_back(frameIn(Line.substr(Outer.size())));
    }
  }
  return Frames;
}

void Places::read(const std::string &Binary,
                  const std::set<uint64_t> &Addresses) {
  const std::string FileName = std::filesystem::path(Binary).filename();
  for (const auto &[Address, Frames] : framesAt(Binary, Addresses)) {
    const auto Own =
        std::find_if(Frames.begin(), Frames.end(), [](const SourceFrame &Each) {
          return !isLibraryHeader(Each.File) &&
                 (Each.Line > 0 || !isLibraryFunction(Each.Function));
        });
    const std::string &Outermost = Frames.back().Function;
    if (Own != Frames.end()) {
      Known[{Binary, Address}] = {
          Own->Line > 0 ? sourceLine(Own->File, Own->Line) : "",
          Own->Function == "??" ? FileName : functionName(Own->Function),
          Binary};
    } else if (Outermost == "main" || (Outermost.rfind("_Z", 0) == 0 &&
                                       !isLibraryFunction(Outermost))) {
      // The program's own function has a library's line, so a frame is missing.
      Known[{Binary, Address}] = {"", functionName(Outermost), Binary};
      Misread.insert(Binary);
    }
  }
}

std::optional<Place> Places::of(const std::string &Binary,
                                uint64_t Address) const {
  const auto Found = Known.find({Binary, Address});
  return Found != Known.end() ? std::optional(Found->second) : std::nullopt;
}

} // namespace mezzo::audit
