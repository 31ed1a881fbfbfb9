// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cuda-split-folds | filecheck %s

// Three steps: each row's maximum, sums of pieces of those, and the sum of the pieces.
// CHECK:      %partial = tenfold.alloc
// CHECK:      scf.for %[[ROW:\w+]] =
// CHECK-NOT:    scf.for %i
// CHECK:        scf.for %j =
// CHECK-NEXT:     memref.load %x_view[%[[ROW]], %j]
// CHECK:        memref.store %{{\w+}}, %partial_view[%[[ROW]]]
// CHECK-NEXT: } {tenfold.parallel}
// CHECK:      %partial_1 = tenfold.alloc
// CHECK:          memref.load %partial_view[
// CHECK:        memref.store %{{\w+}}, %partial_view_1[
// CHECK-NEXT: } {tenfold.parallel}
// CHECK:        memref.load %partial_view_1[
func.func @sum_of_row_maxima(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %m: index) {
  tenfold.kernel () in () {
    %s = tenfold.kernel add (%i) in (%n) {
      %top = tenfold.kernel maximum (%j) in (%m) {
        %a = tenfold.load %x[%m * %i + %j] : memref<?xf32>
        tenfold.yield %a : f32
      }
      tenfold.yield %top : f32
    } {tenfold.split = "terms"}
    tenfold.store %s, %y[0] : memref<?xf32>
  }
  return
}
