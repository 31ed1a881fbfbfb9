// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cpu-jam-rows | filecheck %s

// CHECK-LABEL: @matrix_times_vector
// CHECK:         %[[BAND:\w+]] = arith.divui %{{\w+}}, %c4
// CHECK:         scf.for %i = %{{\w+}} to %[[BAND]]
// CHECK:           scf.for %j{{\w*}} = {{.*}} -> (f32, f32, f32, f32)
// CHECK-COUNT-4:     memref.load %a_view
// CHECK-NEXT:        memref.load %v_view
// CHECK-COUNT-4:     arith.mulf
// CHECK:           } {iterator = #tenfold.reduction<add, add, add, add>}
// CHECK-NEXT:      scf.for %row = %i to %n step %{{\w+}} iter_args(%[[TOTAL:\w+]] =
// CHECK-NEXT:        %[[OLD:\w+]] = memref.load %y_view{{\w*}}[%row]
// CHECK-NEXT:        arith.addf %[[OLD]], %[[TOTAL]]
func.func @matrix_times_vector(%a: memref<?xf32>, %v: memref<?xf32>, %y: memref<?xf32>, %n: index, %m: index) {
  tenfold.kernel (%i) in (%n) {
    %old = tenfold.load %y[%i] : memref<?xf32>
    %s = tenfold.kernel add (%j) in (%m) {
      %p = tenfold.load %a[%m * %i + %j] : memref<?xf32>
      %q = tenfold.load %v[%j] : memref<?xf32>
      %t = tenfold.multiply %p, %q : f32
      tenfold.yield %t : f32
    }
    %new = tenfold.add %old, %s : f32
    tenfold.store %new, %y[%i] : memref<?xf32>
  }
  return
}

// CHECK-LABEL: @rows_that_share_nothing
// CHECK-NOT:     %row
func.func @rows_that_share_nothing(%a: memref<?xf32>, %y: memref<?xf32>, %n: index, %m: index) {
  tenfold.kernel (%i) in (%n) {
    %s = tenfold.kernel add (%j) in (%m) {
      %p = tenfold.load %a[%m * %i + %j] : memref<?xf32>
      tenfold.yield %p : f32
    }
    tenfold.store %s, %y[%i] : memref<?xf32>
  }
  return
}
