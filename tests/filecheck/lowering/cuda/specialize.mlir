// RUN: tenfold-opt %s -p tenfold-cuda-specialize | filecheck %s

// The rows start at multiples of 16 bytes, and 8 divides their length.
// CHECK-LABEL: @whole_and_aligned
// CHECK-SAME:  %x: memref<2048x1024xf32> {tenfold.aligned}, %y: memref<2048x1000xf32> {tenfold.aligned}) attributes {indices = #tenfold.narrow}
// CHECK:       } {alignment = #tenfold.granule<8>}
func.func @whole_and_aligned(%x: memref<2048x1024xf32>, %y: memref<2048x1000xf32>) {
  tenfold.kernel (%i, %j) in (2048, 1000) {
    %a = tenfold.load %x[1024 * %i + %j + 4] : memref<2048x1024xf32>
    tenfold.store %a, %y[1000 * %i + %j] : memref<2048x1000xf32>
  }
  return
}

// CHECK-LABEL: @an_offset_limits_the_granule
// CHECK:       } {alignment = #tenfold.granule<2>}
func.func @an_offset_limits_the_granule(%x: memref<2048x1024xf32>, %y: memref<2048x1000xf32>) {
  tenfold.kernel (%i, %j) in (2048, 1000) {
    %a = tenfold.load %x[1024 * %i + %j + 6] : memref<2048x1024xf32>
    tenfold.store %a, %y[1000 * %i + %j] : memref<2048x1000xf32>
  }
  return
}

// CHECK-LABEL: @an_unaligned_argument
// CHECK-NOT:   tenfold.aligned
// CHECK-NOT:   granule
func.func @an_unaligned_argument(%v: f32, %y: memref<2097152xf32> {tenfold.unaligned}) {
  tenfold.kernel (%i) in (2097152) {
    tenfold.store %v, %y[%i] : memref<2097152xf32>
  }
  return
}

// CHECK-LABEL: @a_huge_array_needs_wide_indices
// CHECK-NOT:   narrow
func.func @a_huge_array_needs_wide_indices(%v: i8, %y: memref<4294967296xi8>) {
  tenfold.kernel (%i) in (4) {
    tenfold.store %v, %y[1073741824 * %i] : memref<4294967296xi8>
  }
  return
}
