// RUN: tenfold-opt %s -p tenfold-mark-splits | filecheck %s

// CHECK-LABEL: @a_full_sum
// CHECK:       } {tenfold.split = "rows"}
func.func @a_full_sum(%x: memref<72xf32>, %y: memref<1xf32>) {
  tenfold.kernel () in () {
    %s = tenfold.kernel add (%j) in (72) {
      %a = tenfold.load %x[%j] : memref<72xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %y[0] : memref<1xf32>
  }
  return
}

// CHECK-LABEL: @column_sums
// CHECK:       } {tenfold.split = "columns"}
func.func @column_sums(%x: memref<72xf32>, %y: memref<8xf32>) {
  tenfold.kernel (%i) in (8) {
    %s = tenfold.kernel add (%j) in (9) {
      %a = tenfold.load %x[%i + 8 * %j] : memref<72xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %y[%i] : memref<8xf32>
  }
  return
}

// CHECK-LABEL: @two_long_rows
// CHECK:       } {tenfold.split = "rows"}
func.func @two_long_rows(%x: memref<1000000xf32>, %y: memref<2xf32>) {
  tenfold.kernel (%i) in (2) {
    %s = tenfold.kernel add (%j) in (500000) {
      %a = tenfold.load %x[500000 * %i + %j] : memref<1000000xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %y[%i] : memref<2xf32>
  }
  return
}

// CHECK-LABEL: @short_rows
// CHECK-NOT:   tenfold.split
func.func @short_rows(%x: memref<72xf32>, %y: memref<9xf32>) {
  tenfold.kernel (%i) in (9) {
    %s = tenfold.kernel add (%j) in (8) {
      %a = tenfold.load %x[8 * %i + %j] : memref<72xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %y[%i] : memref<9xf32>
  }
  return
}
