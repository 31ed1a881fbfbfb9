// RUN: tenfold-opt %s -p tenfold-cpu-mark-short-folds | filecheck %s

// CHECK-LABEL: @many_short_rows
// CHECK:         } {strategy = #tenfold.short}
// CHECK:       } {vector = #tenfold.across}
func.func @many_short_rows(%x: memref<70000xf32>, %y: memref<10000xf32>) {
  tenfold.kernel (%i) in (10000) {
    %s = tenfold.kernel add (%j) in (7) {
      %a = tenfold.load %x[7 * %i + %j] : memref<70000xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %y[%i] : memref<10000xf32>
  }
  return
}

// CHECK-LABEL: @a_few_short_rows
// CHECK-NOT:   strategy = #tenfold.short
func.func @a_few_short_rows(%x: memref<700xf32>, %y: memref<100xf32>) {
  tenfold.kernel (%i) in (100) {
    %s = tenfold.kernel add (%j) in (7) {
      %a = tenfold.load %x[7 * %i + %j] : memref<700xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %y[%i] : memref<100xf32>
  }
  return
}
