// Where a program names the device that it runs on.
#pragma once

#include "matchers/sites/FunctionFacts.h"

namespace mezzo {

void recordDeviceUse(const clang::CallExpr &Call, FunctionFacts &Facts);
void recordDeviceUse(const clang::CXXConstructExpr &Construction,
                     FunctionFacts &Facts);

} // namespace mezzo
