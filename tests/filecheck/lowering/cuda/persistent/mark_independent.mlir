// RUN: tenfold-opt %s -p tenfold-cuda-mark-independent | filecheck %s

// CHECK-LABEL: @each_iteration_has_a_column
// CHECK:       } {iterator = #tenfold.independent}
func.func @each_iteration_has_a_column(%y: memref<9x100xf32>, %v: f32) {
  %zero = tenfold.constant 0 : i64
  %one = tenfold.constant 1 : i64
  %n = tenfold.constant 100 : i64
  scf.for %t = %zero to %n step %one : i64 {
    %at = tenfold.size [%t]
    tenfold.kernel (%i) in (9) {
      tenfold.store %v, %y[100 * %i + %at] : memref<9x100xf32>
    }
  }
  return
}

// The last iteration's column runs into the first one's.
// CHECK-LABEL: @columns_that_wrap_around
// CHECK-NOT:   independent
func.func @columns_that_wrap_around(%y: memref<9x100xf32>, %v: f32) {
  %zero = tenfold.constant 0 : i64
  %one = tenfold.constant 1 : i64
  %n = tenfold.constant 101 : i64
  scf.for %t = %zero to %n step %one : i64 {
    %at = tenfold.size [%t]
    tenfold.kernel (%i) in (8) {
      tenfold.store %v, %y[100 * %i + %at] : memref<9x100xf32>
    }
  }
  return
}
