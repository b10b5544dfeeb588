// backend.Source, but for its norm. FORMULA is the body of a function of x[i], and INPUTS lists each input i as
// INPUT(i, what it holds, its Spacing, the place of its element at row and col).
#pragma once
#include "elementwise/functions.cuh"
#include "elementwise/view.cuh"

// Launches take no structs, and a table would cost each block a trip to memory before its first load.
#define SOURCE_PARAMETERS \
  Size rows, Size cols, Seed in0, Seed in1, Seed in2, Seed in3, Seed in4, Seed in5, Control *control
#define SOURCE_ARGUMENTS \
  {rows, cols, control->draw}, { in0, in1, in2, in3, in4, in5 }

// A run of each input.
struct Loaded {
#define INPUT(i, content, spacing, place) Input<content, spacing> in##i;
  INPUTS
#undef INPUT

  // The values are not rounded yet.
  __device__ void evaluate(Values& values) const {
    evaluate(values, [](const float (&x)[kInputs]) { FORMULA });
  }

  template <typename Formula>
  __device__ void evaluate(Values& values, Formula formula) const {
    Values inputs[kInputs] = {};
#define INPUT(i, content, spacing, place) in##i.run.unpack(inputs[i]);
    INPUTS
#undef INPUT
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      float x[kInputs];
#pragma unroll
      for (int i = 0; i < kInputs; ++i) x[i] = inputs[i][j];
      values[j] = formula(x);
    }
  }
};

struct Source {
  Extent extent;
  Seed handles[kInputs];

  // Loads each input i for which Which has bit i set.
  template <unsigned Which>
  __device__ void load_into(Loaded& loaded, Size row, Size col) const {
    const Size cols = extent.cols;
#define INPUT(i, content, spacing, place) \
  if (Which >> i & 1) loaded.in##i.load(handles[i], extent, row, col, [=](Size row, Size col) { return Index(place); });
    INPUTS
#undef INPUT
  }

  // Asks L2 for the line that holds the same inputs' element.
  template <unsigned Which>
  __device__ void prefetch(Size row, Size col) const {
    const Size cols = extent.cols;
#define INPUT(i, content, spacing, place) \
  if (Which >> i & 1)                     \
    prefetch_input<content, spacing>(handles[i], extent, row, col, [=](Size row, Size col) { return Index(place); });
    INPUTS
#undef INPUT
  }

  __device__ Loaded load(Size row, Size col) const {
    Loaded loaded;
    load_into<~0u>(loaded, row, col);
    return loaded;
  }
};
