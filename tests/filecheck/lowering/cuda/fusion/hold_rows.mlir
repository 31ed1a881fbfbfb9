// RUN: tenfold-opt %s -p tenfold-cuda-hold-rows | filecheck %s

// Both passes load the row, so it is loaded once before them. Only the last one needs the gains.
// CHECK-LABEL: @two_passes_over_a_row
// CHECK:       %held = tenfold.alloc : memref<1000xf32>
// CHECK-NEXT:  tenfold.kernel
// CHECK-NEXT:    tenfold.load %x
// CHECK-NEXT:    tenfold.store %{{\w+}}, %held
// CHECK:       tenfold.kernel add
// CHECK-NEXT:    tenfold.load %held
// CHECK:       tenfold.kernel
// CHECK-NEXT:    tenfold.load %held
// CHECK-NEXT:    tenfold.load %gains
// CHECK:       } {strategy = #tenfold.row_class<128, 8, 1>}
func.func @two_passes_over_a_row(%x: memref<100x1000xf32>, %gains: memref<1000xf32>, %y: memref<100x1000xf32>) {
  tenfold.kernel (%i) in (100) {
    %s = tenfold.kernel add (%j) in (1000) {
      %a = tenfold.load %x[1000 * %i + %j] : memref<100x1000xf32>
      tenfold.yield %a : f32
    }
    tenfold.kernel (%j) in (1000) {
      %a = tenfold.load %x[1000 * %i + %j] : memref<100x1000xf32>
      %g = tenfold.load %gains[%j] : memref<1000xf32>
      %b = tenfold.divide %a, %s : f32
      %c = tenfold.multiply %b, %g : f32
      tenfold.store %c, %y[1000 * %i + %j] : memref<100x1000xf32>
    }
  }
  return
}

// CHECK-LABEL: @a_row_that_no_block_can_hold
// CHECK-NOT:   row_class
func.func @a_row_that_no_block_can_hold(%x: memref<100x40000xf64>) {
  tenfold.kernel (%i) in (100) {
    %s = tenfold.kernel add (%j) in (40000) {
      %a = tenfold.load %x[40000 * %i + %j] : memref<100x40000xf64>
      tenfold.yield %a : f64
    }
    tenfold.kernel (%j) in (40000) {
      %a = tenfold.load %x[40000 * %i + %j] : memref<100x40000xf64>
      %b = tenfold.divide %a, %s : f64
      tenfold.store %b, %x[40000 * %i + %j] : memref<100x40000xf64>
    }
  }
  return
}
