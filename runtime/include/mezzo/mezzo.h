// The whole public interface of mezzo::runtime.
#pragma once

#include "mezzo/attach.h"
#include "mezzo/autocast.h"
#include "mezzo/error.h"
#include "mezzo/precision.h"
#include "mezzo/training.h"
