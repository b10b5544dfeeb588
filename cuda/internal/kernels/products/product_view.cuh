// A view of the product that is under way, as an input of its epilogue's formula.
#pragma once
#include "elementwise/view.cuh"
#include "products/product_layout.cuh"

// Its handle is the column of its place 0.
template <int F>
struct Input<F, kStaged> {
  Run<kBF16> run;

  template <typename Place>
  __device__ void load(Seed handle, const Extent&, Size row, Size col, Place place) {
    const Size column = handle + place(0, col);
    run = load_staged(
        product::Shared::staged(column / PANEL_STEP % product::kPanels, row % kTile, column % product::kPanelCols));
  }
};
