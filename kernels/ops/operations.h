// An operation is a small struct that is copied to where the data is. It has
//   kName       for error messages;
//   Narrowest   the smallest element type that it reads or writes;
//   prepare()   which reads its inputs from device memory, and returns whether to run at all;
// and a formula in formulas-inl.h. Its items have a `count` and an addresses_of() overload.
// To add one, write those and call it from BackendOn. Every backend then has it.
//
// An operation on a matrix has no items and no prepare(), and its formula is in row_formulas-inl.h:
// apply_to_row(). Beside kName and Narrowest it has
//   input       the matrix that gives it its shape;
//   addresses   the bitwise OR of those that it moves in packs, at a row and column.
#pragma once

#include "ops/adagrad.h"
#include "ops/adam.h"
#include "ops/advance_scale.h"
#include "ops/buckets.h"
#include "ops/copy.h"
#include "ops/cross_entropy.h"
#include "ops/few_row_product.h"
#include "ops/lamb.h"
#include "ops/lion.h"
#include "ops/reconcile.h"
#include "ops/rescale.h"
#include "ops/rmsprop.h"
#include "ops/sgd.h"
