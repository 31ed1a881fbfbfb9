// RUN: tenfold-opt %s -p tenfold-mark-splits | filecheck %s

// CHECK-LABEL: @a_full_sum
// CHECK:       } {strategy = #tenfold.split<rows>}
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
// CHECK:       } {strategy = #tenfold.split<columns>}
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
// CHECK:       } {strategy = #tenfold.split<rows>}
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
// CHECK-NOT:   #tenfold.split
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

// The outer axis has at most one point, so each element of the matrix is still read once.
// CHECK-LABEL: @at_most_one_row_times_a_matrix
// CHECK:       } {strategy = #tenfold.split<columns>}
func.func @at_most_one_row_times_a_matrix(%x: memref<72xf32>, %y: memref<8xf32>, %count: i64) {
  %one = tenfold.constant 1 : i64
  %limited = tenfold.minimum %count, %one : i64
  %rows = tenfold.size [%limited]
  tenfold.kernel (%r, %i) in (%rows, 8) {
    %s = tenfold.kernel add (%j) in (9) {
      %a = tenfold.load %x[%i + 8 * %j] : memref<72xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %y[8 * %r + %i] : memref<8xf32>
  }
  return
}

// CHECK-LABEL: @any
// CHECK:       } {strategy = #tenfold.split<search>}
func.func @any(%x: memref<72xi1>, %y: memref<1xui8>) {
  tenfold.kernel () in () {
    %s = tenfold.kernel search bitwise_or (%j) in (72) {
      %a = tenfold.load %x[%j] : memref<72xi1>
      %byte = tenfold.convert %a : i1 -> ui8
      tenfold.yield %byte : ui8
    }
    tenfold.store %s, %y[0] : memref<1xui8>
  }
  return
}

// CHECK-LABEL: @channel_sums
// CHECK:       } {strategy = #tenfold.split<interleaved>}
func.func @channel_sums(%x: memref<72xf32>, %y: memref<3xf32>) {
  tenfold.kernel (%i) in (3) {
    %s = tenfold.kernel add (%j) in (24) {
      %a = tenfold.load %x[%i + 3 * %j] : memref<72xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %y[%i] : memref<3xf32>
  }
  return
}

// CHECK-LABEL: @a_deep_product
// CHECK:       } {strategy = #tenfold.split<contraction>}
func.func @a_deep_product(%a: memref<8x9000xf32>, %b: memref<9000x8xf32>, %c: memref<8x8xf32>) {
  tenfold.kernel (%i, %j) in (8, 8) {
    %s = tenfold.kernel add (%k) in (9000) {
      %x = tenfold.load %a[9000 * %i + %k] : memref<8x9000xf32>
      %y = tenfold.load %b[8 * %k + %j] : memref<9000x8xf32>
      %p = tenfold.contract %x, %y : f32
      tenfold.yield %p : f32
    }
    tenfold.store %s, %c[8 * %i + %j] : memref<8x8xf32>
  }
  return
}
