#pragma once

#include "mezzo/autocast.h"
#include "region/op_arguments.h"
#include "region/op_traits.h"

namespace mezzo::detail {

/// Casts a call's arguments as its rule asks, in a region of the given mode.
void cast_arguments(const OpTraits& op, RegionMode mode, OpArguments& arguments);

}  // namespace mezzo::detail
