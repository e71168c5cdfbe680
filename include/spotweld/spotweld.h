// All of Spotweld's C++ interface. docs/cpp.md is its manual.
#pragma once
#include "spotweld/base.h"
#include "spotweld/executable.h"
#include "spotweld/graph.h"
#include "spotweld/ops.h"
#include "spotweld/sparse.h"
#include "spotweld/sparse_matrix.h"
#include "spotweld/target.h"
#include "spotweld/tensor.h"
