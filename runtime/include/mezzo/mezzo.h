// The whole public interface of mezzo::runtime.
#pragma once

#include "mezzo/attach.h"
#include "mezzo/autocast.h"
#include "mezzo/casts.h"
#include "mezzo/checkpoint.h"
#include "mezzo/data.h"
#include "mezzo/engine.h"
#include "mezzo/error.h"
#include "mezzo/once.h"
#include "mezzo/optim.h"
#include "mezzo/over_ranks.h"
#include "mezzo/precision.h"
#include "mezzo/ranks.h"
#include "mezzo/recompute.h"
#include "mezzo/training.h"
#include "mezzo/weight_files.h"
#include "mezzo/weights.h"
