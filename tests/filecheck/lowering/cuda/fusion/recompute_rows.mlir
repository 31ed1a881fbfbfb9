// RUN: tenfold-opt %s -p tenfold-cuda-recompute-rows | filecheck %s

// CHECK-LABEL: @a_long_row
// CHECK-NOT:   tenfold.alloc
// CHECK:       tenfold.exp
// CHECK:       tenfold.kernel (%[[J:\w+]]) in (60000)
// CHECK-NEXT:    %[[A:\w+]] = tenfold.load %x[60000 * %i + %[[J]]]
// CHECK-NEXT:    %[[E:\w+]] = tenfold.exp %[[A]]
// CHECK-NEXT:    tenfold.divide %[[E]]
func.func @a_long_row(%x: memref<9x60000xf32>, %y: memref<9x60000xf32>) {
  tenfold.kernel (%i) in (9) {
    %row = tenfold.alloc : memref<60000xf32>
    %s = tenfold.kernel add (%j) in (60000) {
      %a = tenfold.load %x[60000 * %i + %j] : memref<9x60000xf32>
      %e = tenfold.exp %a : f32
      tenfold.store %e, %row[%j] : memref<60000xf32>
      tenfold.yield %e : f32
    }
    tenfold.kernel (%j) in (60000) {
      %e = tenfold.load %row[%j] : memref<60000xf32>
      %p = tenfold.divide %e, %s : f32
      tenfold.store %p, %y[60000 * %i + %j] : memref<9x60000xf32>
    }
  }
  return
}

// CHECK-LABEL: @not_if_its_input_changes
// CHECK:       %row = tenfold.alloc
func.func @not_if_its_input_changes(%x: memref<9x60000xf32>) {
  tenfold.kernel (%i) in (9) {
    %row = tenfold.alloc : memref<60000xf32>
    tenfold.kernel (%j) in (60000) {
      %a = tenfold.load %x[60000 * %i + %j] : memref<9x60000xf32>
      tenfold.store %a, %row[%j] : memref<60000xf32>
    }
    tenfold.kernel (%j) in (60000) {
      %e = tenfold.load %row[%j] : memref<60000xf32>
      tenfold.store %e, %x[60000 * %i + -1 * %j + 59999] : memref<9x60000xf32>
    }
  }
  return
}
