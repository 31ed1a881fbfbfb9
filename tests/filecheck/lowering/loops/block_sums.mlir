// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-block-sums | filecheck %s

// The outer loop carries the total and its rounding error.
// CHECK-LABEL: @a_float_sum
// CHECK:       scf.for %block = %{{\w+}} to %m step %c16 {{.*}} -> (f32, f32)
// CHECK:         scf.for %j = %block to %stop
// CHECK-COUNT-4: arith.subf
// CHECK:       tenfold.select
func.func @a_float_sum(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %m: index) {
  tenfold.kernel () in () {
    %s = tenfold.kernel add (%j) in (%m) {
      %a = tenfold.load %x[%j] : memref<?xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %y[0] : memref<?xf32>
  }
  return
}

// CHECK-LABEL: @an_integer_sum_is_exact_already
// CHECK-NOT:   %block
func.func @an_integer_sum_is_exact_already(%x: memref<?xi32>, %y: memref<?xi32>, %n: index, %m: index) {
  tenfold.kernel () in () {
    %s = tenfold.kernel add (%j) in (%m) {
      %a = tenfold.load %x[%j] : memref<?xi32>
      tenfold.yield %a : i32
    }
    tenfold.store %s, %y[0] : memref<?xi32>
  }
  return
}
