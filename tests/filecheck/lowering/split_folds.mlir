// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-split-folds | filecheck %s

// CHECK:      %partial = tenfold.alloc
// CHECK:      scf.for %block = %{{\w+}} to %[[BLOCKS:\w+]] step
// CHECK-NEXT:   scf.for %[[I:\w+]] = %{{\w+}} to %n step
// CHECK:          %[[FIRST:\w+]] = arith.muli %block, %c16
// CHECK:          %[[PART:\w+]] = scf.for %j = %[[FIRST]] to %stop
// CHECK:          memref.store %[[PART]], %partial_view[%block, %[[I]]]
// CHECK:      scf.for %[[B:block_\w+]] = %{{\w+}} to %[[BLOCKS]]
// CHECK-NEXT:   memref.load %partial_view[%[[B]],
func.func @column_sums(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %m: index) {
  tenfold.kernel (%i) in (%n) {
    %s = tenfold.kernel add (%j) in (%m) {
      %a = tenfold.load %x[%i + %n * %j] : memref<?xf32>
      tenfold.yield %a : f32
    } {tenfold.split = "columns"}
    tenfold.store %s, %y[%i] : memref<?xf32>
  }
  return
}
