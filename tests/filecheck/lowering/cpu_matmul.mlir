// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cpu-matmul | filecheck %s

// CHECK:         "scf.parallel"
// CHECK:         scf.for %slab
// CHECK:           memref.load %a_view
// CHECK-NEXT:      memref.store %{{\w+}}, %left_view
// CHECK:           memref.load %b_view
// CHECK-NEXT:      memref.store %{{\w+}}, %right_view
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
