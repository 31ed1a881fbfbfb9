// RUN: tenfold-opt %s --split-input-file --verify-diagnostics | filecheck %s

// The order of float additions would show in the result.
// CHECK: there is no atomic add of float32
func.func @float_sum(%x: memref<4xf32>, %a: f32) {
  tenfold.kernel (%i) in (8) {
    tenfold.atomic add %a, %x[0] : memref<4xf32>
  }
  return
}

// -----

// CHECK: elements 0 to 7 are outside a buffer of 4
func.func @outside(%x: memref<4xi32>, %a: i32) {
  tenfold.kernel (%i) in (8) {
    tenfold.atomic add %a, %x[%i] : memref<4xi32>
  }
  return
}
