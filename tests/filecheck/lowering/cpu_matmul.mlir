// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cpu-matmul | filecheck %s

// CHECK:         "scf.parallel"
// CHECK:         scf.for %slab
// CHECK-NOT:       memref.load %a_view
// CHECK:           scf.for %group
// CHECK:           memref.load %b_view
// CHECK-NEXT:      memref.store %{{\w+}}, %right_view
// The left factor is read where it lies.
// CHECK:           memref.load %a_view
// CHECK-COUNT-6:   vector.fma {{.*}} : vector<16xf32>
// The epilogue runs on the tile.
// CHECK:         %[[SUM:\w+]] = memref.load %sums_view
// CHECK-NEXT:    %[[E:\w+]] = math.exp %[[SUM]]
// CHECK-NEXT:    memref.store %[[E]], %c_view
// CHECK:         scf.reduce
func.func @product(%a: memref<?xf32>, %b: memref<?xf32>, %c: memref<?xf32>, %n: index) {
  tenfold.kernel (%i, %j) in (%n, %n) {
    %s = tenfold.kernel add (%k) in (%n) {
      %x = tenfold.load %a[%n * %i + %k] : memref<?xf32>
      %y = tenfold.load %b[%n * %k + %j] : memref<?xf32>
      %p = tenfold.multiply %x, %y : f32
      tenfold.yield %p : f32
    } {tenfold.matmul}
    %e = tenfold.exp %s : f32
    tenfold.store %e, %c[%n * %i + %j] : memref<?xf32>
  }
  return
}

// CHECK-LABEL: @transposed_left
// CHECK:       scf.for %square
// CHECK:           memref.store %{{\w+}}, %left_view
// CHECK-NEXT:    } {tenfold.lanes = 8 : i64}
// CHECK-NEXT:  } {tenfold.lanes = 8 : i64}
func.func @transposed_left(%a: memref<?xf32>, %b: memref<?xf32>, %c: memref<?xf32>, %n: index) {
  tenfold.kernel (%i, %j) in (%n, %n) {
    %s = tenfold.kernel add (%k) in (%n) {
      %x = tenfold.load %a[%i + %n * %k] : memref<?xf32>
      %y = tenfold.load %b[%n * %k + %j] : memref<?xf32>
      %p = tenfold.multiply %x, %y : f32
      tenfold.yield %p : f32
    } {tenfold.matmul}
    tenfold.store %s, %c[%n * %i + %j] : memref<?xf32>
  }
  return
}
