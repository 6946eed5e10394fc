#include "tool/integration/Manifest.h"

#include "tool/driver/CompileCommands.h"
#include "tool/driver/CudaCommands.h"
#include "tool/driver/RealPaths.h"
#include "llvm/Support/LineIterator.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace llvm;
using clang::tooling::CompileCommand;

namespace mezzo {

static void readLine(StringRef Line, Manifest &Into) {
  auto [Key, Value] = Line.split(' ');
  if (Key == "database")
    Into.BuildFolder = Value;
  if (Key == "output")
    Into.OutputFolder = Value;
  if (Key == "target")
    Into.Targets.emplace_back().Name = Value;
  if (Into.Targets.empty())
    return;
  BuiltTarget &Target = Into.Targets.back();
  const auto [First, Rest] = Value.split(' ');
  if (Key == "build" && First != "converted") {
    Target.Built =
        First == "both" ? BuiltTarget::Form::Both : BuiltTarget::Form::Original;
    Target.Obstacle = Rest;
  } else if (Key == "archive") {
    Target.Archive = realPathOf(Value);
  } else if (Key == "source") {
    Target.Stamps[realPathOf(Rest)] = First;
  } else if (Key == "object" && !Value.empty()) {
    Into.Owners[realPathOf(Value)] = Into.Targets.size() - 1;
  }
}

Expected<Manifest> Manifest::readFrom(const std::string &Path) {
  const auto Text = MemoryBuffer::getFile(Path);
  if (!Text)
    return createStringError("cannot read " + Path + ": " +
                             Text.getError().message() + "; configure again");
  Manifest Read;
  for (line_iterator Next(**Text); !Next.is_at_end(); ++Next)
    readLine(*Next, Read);
  auto Database = readDatabase(Read.databasePath());
  if (!Database)
    return Database.takeError();
  Read.Commands = (*Database)->getAllCompileCommands();
  erase_if(Read.Commands, [&](const CompileCommand &Each) {
    return !Read.Owners.contains(objectOf(Each));
  });
  return Read;
}

std::vector<std::string> Manifest::sources() const {
  std::vector<std::string> Sources;
  for (const CompileCommand &Each : Commands)
    if (isCxxSource(Each.Filename) || isCuda(Each) ||
        valueAfter("-x", Each.CommandLine) == "c++")
      Sources.push_back(realPathOf(Each.Filename, Each.Directory));
  return Sources;
}

std::string objectOf(const CompileCommand &Command) {
  return realPathOf(valueAfter("-o", Command.CommandLine), Command.Directory);
}

} // namespace mezzo
