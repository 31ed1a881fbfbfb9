// RUN: tenfold-opt %s -p tenfold-cuda-mark-splits | filecheck %s

// A hundred long rows keep a CPU busy, but not a GPU.
// CHECK-LABEL: @few_long_rows
// CHECK:       strategy = #tenfold.split<rows>
func.func @few_long_rows(%x: memref<100x50000xf32>, %y: memref<100xf32>) {
  tenfold.kernel (%i) in (100) {
    %s = tenfold.kernel add (%j) in (50000) {
      %a = tenfold.load %x[50000 * %i + %j] : memref<100x50000xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %y[%i] : memref<100xf32>
  }
  return
}

// CHECK-LABEL: @enough_columns
// CHECK-NOT:   #tenfold.split
func.func @enough_columns(%x: memref<1000x50000xf32>, %y: memref<50000xf32>) {
  tenfold.kernel (%i) in (50000) {
    %s = tenfold.kernel add (%j) in (1000) {
      %a = tenfold.load %x[%i + 50000 * %j] : memref<1000x50000xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %y[%i] : memref<50000xf32>
  }
  return
}

// CHECK-LABEL: @sum_of_row_maxima
// CHECK:       strategy = #tenfold.split<terms>
func.func @sum_of_row_maxima(%x: memref<100x100xf32>, %y: memref<f32>) {
  tenfold.kernel () in () {
    %s = tenfold.kernel add (%i) in (100) {
      %m = tenfold.kernel maximum (%j) in (100) {
        %a = tenfold.load %x[100 * %i + %j] : memref<100x100xf32>
        tenfold.yield %a : f32
      }
      tenfold.yield %m : f32
    }
    tenfold.store %s, %y[0] : memref<f32>
  }
  return
}

// There are results enough, but each thread would walk a row of its own.
// CHECK-LABEL: @a_long_row_for_each_term
// CHECK:       strategy = #tenfold.split<terms>
func.func @a_long_row_for_each_term(%x: memref<512x64x4096xf32>, %y: memref<512xf32>) {
  tenfold.kernel (%i) in (512) {
    %s = tenfold.kernel add (%j) in (64) {
      %m = tenfold.kernel maximum (%k) in (4096) {
        %a = tenfold.load %x[262144 * %i + 4096 * %j + %k] : memref<512x64x4096xf32>
        tenfold.yield %a : f32
      }
      tenfold.yield %m : f32
    }
    tenfold.store %s, %y[%i] : memref<512xf32>
  }
  return
}

// CHECK-LABEL: @deep_product_of_one_tile
// CHECK:       strategy = #tenfold.split<contraction>
func.func @deep_product_of_one_tile(%x: memref<9000x128xf32>, %y: memref<128x128xf32>) {
  tenfold.kernel (%i, %j) in (128, 128) {
    %s = tenfold.kernel add (%k) in (9000) {
      %a = tenfold.load %x[128 * %k + %i] : memref<9000x128xf32>
      %b = tenfold.load %x[128 * %k + %j] : memref<9000x128xf32>
      %p = tenfold.contract %a, %b : f32
      tenfold.yield %p : f32
    }
    tenfold.store %s, %y[128 * %i + %j] : memref<128x128xf32>
  }
  return
}
