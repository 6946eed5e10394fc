#pragma once

#include "matchers/facts/Facts.h"
#include "llvm/Support/Error.h"

namespace mezzo {

std::string toYaml(FileFacts Facts);
llvm::Expected<FileFacts> factsFromYaml(llvm::StringRef Text);

} // namespace mezzo
