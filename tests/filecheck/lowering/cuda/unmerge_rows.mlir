// RUN: tenfold-opt %s -p tenfold-cuda-unmerge-rows | filecheck %s

// CHECK-LABEL: @few_long_rows
// CHECK-NEXT: %rows = tenfold.alloc : memref<800000xf32>
// CHECK-NEXT: %saved = tenfold.alloc : memref<8xf32>
// CHECK-NEXT: tenfold.kernel (%[[I:\w+]]) in (8) {
// CHECK-NEXT:   %[[SUM:\w+]] = tenfold.kernel add (%[[J:\w+]]) in (100000) {
// CHECK:          tenfold.store %{{\w+}}, %rows[100000 * %[[I]] + %[[J]]]
// CHECK:        tenfold.store %[[SUM]], %saved[%[[I]]]
// CHECK:      tenfold.kernel (%[[ROW:\w+]], %{{\w+}}) in (8, 100000) {
// CHECK:        tenfold.load %saved[%[[ROW]]]
func.func @few_long_rows(%x: memref<8x100000xf32>, %y: memref<8x100000xf32>) {
  tenfold.kernel (%i) in (8) {
    %row = tenfold.alloc : memref<100000xf32>
    %s = tenfold.kernel add (%j) in (100000) {
      %a = tenfold.load %x[100000 * %i + %j] : memref<8x100000xf32>
      %e = tenfold.exp %a : f32
      tenfold.store %e, %row[%j] : memref<100000xf32>
      tenfold.yield %e : f32
    }
    tenfold.kernel (%j) in (100000) {
      %e = tenfold.load %row[%j] : memref<100000xf32>
      %p = tenfold.divide %e, %s : f32
      tenfold.store %p, %y[100000 * %i + %j] : memref<8x100000xf32>
    }
  }
  return
}

// CHECK-LABEL: @rows_that_overflow_the_cache
// CHECK:       in (1000, 60000)
func.func @rows_that_overflow_the_cache(%x: memref<1000x60000xf32>, %y: memref<1000x60000xf32>) {
  tenfold.kernel (%i) in (1000) {
    %row = tenfold.alloc : memref<60000xf32>
    %s = tenfold.kernel add (%j) in (60000) {
      %a = tenfold.load %x[60000 * %i + %j] : memref<1000x60000xf32>
      %e = tenfold.exp %a : f32
      tenfold.store %e, %row[%j] : memref<60000xf32>
      tenfold.yield %e : f32
    }
    tenfold.kernel (%j) in (60000) {
      %e = tenfold.load %row[%j] : memref<60000xf32>
      %p = tenfold.divide %e, %s : f32
      tenfold.store %p, %y[60000 * %i + %j] : memref<1000x60000xf32>
    }
  }
  return
}

// CHECK-LABEL: @rows_that_stay_in_the_cache
// CHECK-NEXT:  in (1000) {
// CHECK-NEXT:    tenfold.alloc : memref<12000xf32>
func.func @rows_that_stay_in_the_cache(%x: memref<1000x12000xf32>, %y: memref<1000x12000xf32>) {
  tenfold.kernel (%i) in (1000) {
    %row = tenfold.alloc : memref<12000xf32>
    %s = tenfold.kernel add (%j) in (12000) {
      %a = tenfold.load %x[12000 * %i + %j] : memref<1000x12000xf32>
      %e = tenfold.exp %a : f32
      tenfold.store %e, %row[%j] : memref<12000xf32>
      tenfold.yield %e : f32
    }
    tenfold.kernel (%j) in (12000) {
      %e = tenfold.load %row[%j] : memref<12000xf32>
      %p = tenfold.divide %e, %s : f32
      tenfold.store %p, %y[12000 * %i + %j] : memref<1000x12000xf32>
    }
  }
  return
}
