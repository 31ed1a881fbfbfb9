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

// CHECK-LABEL: @arg_reductions_of_two_lengths
// CHECK:         in (128) {
// CHECK:         } {strategy = #tenfold.brief}
// CHECK:         in (129) {
// CHECK-NOT:     #tenfold.brief
func.func @arg_reductions_of_two_lengths(%x: memref<12900xf32>, %y: memref<200xi32>) {
  tenfold.kernel (%i) in (100) {
    %most, %first = tenfold.kernel maximum index (%j) in (128) {
      %a = tenfold.load %x[129 * %i + %j] : memref<12900xf32>
      %at = tenfold.position [%j]
      %n = tenfold.convert %at : i64 -> i32
      tenfold.yield %a, %n : f32, i32
    }
    %least, %other = tenfold.kernel minimum index (%j) in (129) {
      %a = tenfold.load %x[129 * %i + %j] : memref<12900xf32>
      %at = tenfold.position [%j]
      %n = tenfold.convert %at : i64 -> i32
      tenfold.yield %a, %n : f32, i32
    }
    tenfold.store %first, %y[%i] : memref<200xi32>
    tenfold.store %other, %y[%i + 100] : memref<200xi32>
  }
  return
}
