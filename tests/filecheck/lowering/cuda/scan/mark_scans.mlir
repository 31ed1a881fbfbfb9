// RUN: tenfold-opt %s -p tenfold-cuda-mark-scans | filecheck %s

// CHECK-LABEL: @a_long_scan_takes_large_tiles
// CHECK: {strategy = #tenfold.look_back<64>}
func.func @a_long_scan_takes_large_tiles(%x: memref<8000000xi32>, %y: memref<8000000xi32>) {
  tenfold.kernel sequential (%j) in (8000000) {
    %a = tenfold.load %x[%j] : memref<8000000xi32>
    %t = tenfold.running add %a : i32
    tenfold.store %t, %y[%j] : memref<8000000xi32>
  }
  return
}

// CHECK-LABEL: @rows_take_small_tiles
// CHECK: {strategy = #tenfold.look_back<16>}
func.func @rows_take_small_tiles(%x: memref<10000000xi32>, %y: memref<10000000xi32>) {
  tenfold.kernel (%i) in (2000) {
    tenfold.kernel sequential (%j) in (5000) {
      %a = tenfold.load %x[5000 * %i + %j] : memref<10000000xi32>
      %t = tenfold.running add %a : i32
      tenfold.store %t, %y[5000 * %i + %j] : memref<10000000xi32>
    }
  }
  return
}

// CHECK-LABEL: @a_short_scan_takes_one_team
// CHECK: {strategy = #tenfold.per_group}
func.func @a_short_scan_takes_one_team(%x: memref<4000xi32>, %y: memref<4000xi32>) {
  tenfold.kernel sequential (%j) in (4000) {
    %a = tenfold.load %x[%j] : memref<4000xi32>
    %t = tenfold.running add %a : i32
    tenfold.store %t, %y[%j] : memref<4000xi32>
  }
  return
}

// CHECK-LABEL: @columns_get_no_mark
// CHECK-NOT: tenfold.scan
func.func @columns_get_no_mark(%x: memref<400000xi32>, %y: memref<400000xi32>) {
  tenfold.kernel (%i) in (8) {
    tenfold.kernel sequential (%j) in (50000) {
      %a = tenfold.load %x[%i + 8 * %j] : memref<400000xi32>
      %t = tenfold.running add %a : i32
      tenfold.store %t, %y[%i + 8 * %j] : memref<400000xi32>
    }
  }
  return
}
