// RUN: tenfold-opt %s -p tenfold-contract-buffers | filecheck %s

// CHECK-LABEL: @a_matrix_becomes_a_row
// CHECK-NEXT:  tenfold.kernel (%i) in (9) {
// CHECK-NEXT:    %row = tenfold.alloc : memref<8xf32>
// CHECK:         tenfold.store %s, %row[%j]
// CHECK:         tenfold.load %row[-1 * %k + 7]
func.func @a_matrix_becomes_a_row(%y: memref<72xf32>, %s: f32) {
  %t = tenfold.alloc : memref<9x8xf32>
  tenfold.kernel (%i) in (9) {
    tenfold.kernel (%j) in (8) {
      tenfold.store %s, %t[8 * %i + %j] : memref<9x8xf32>
    }
    tenfold.kernel (%k) in (8) {
      %a = tenfold.load %t[8 * %i + -1 * %k + 7] : memref<9x8xf32>
      tenfold.store %a, %y[8 * %i + %k] : memref<72xf32>
    }
  }
  return
}

// CHECK-LABEL: @a_result_stays_whole
// CHECK-NEXT:  tenfold.alloc : memref<9x8xf32>
func.func @a_result_stays_whole(%s: f32) -> memref<9x8xf32> {
  %t = tenfold.alloc : memref<9x8xf32>
  tenfold.kernel (%i) in (9) {
    tenfold.kernel (%j) in (8) {
      tenfold.store %s, %t[8 * %i + %j] : memref<9x8xf32>
    }
  }
  return %t : memref<9x8xf32>
}
