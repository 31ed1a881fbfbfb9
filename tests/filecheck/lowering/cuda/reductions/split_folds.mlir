// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cuda-split-folds | filecheck %s

// Three steps: each row's maximum, sums of pieces of those, and the sum of the pieces.
// CHECK:      %partial = tenfold.alloc
// CHECK:      scf.for %[[ROW:\w+]] =
// CHECK-NOT:    scf.for %i
// CHECK:        scf.for %j =
// CHECK-NEXT:     memref.load %x_view[%[[ROW]], %j]
// CHECK:        memref.store %{{\w+}}, %partial_view[%[[ROW]]]
// CHECK-NEXT: } {iterator = #tenfold.parallel}
// CHECK:      %partial_1 = tenfold.alloc
// CHECK:          memref.load %partial_view[
// CHECK:        memref.store %{{\w+}}, %partial_view_1[
// CHECK-NEXT: } {iterator = #tenfold.parallel}
// CHECK:        memref.load %partial_view_1[
func.func @sum_of_row_maxima(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %m: index) {
  tenfold.kernel () in () {
    %s = tenfold.kernel add (%i) in (%n) {
      %top = tenfold.kernel maximum (%j) in (%m) {
        %a = tenfold.load %x[%m * %i + %j] : memref<?xf32>
        tenfold.yield %a : f32
      }
      tenfold.yield %top : f32
    } {strategy = #tenfold.split<terms>}
    tenfold.store %s, %y[0] : memref<?xf32>
  }
  return
}

// The pieces are the outermost axis, and each is still a product.
// CHECK-LABEL: @deep_product
// CHECK:       scf.for %block =
// CHECK-NEXT:    scf.for %i
// CHECK-NEXT:      scf.for %j
// CHECK:             tenfold.contract
// CHECK:       memref.load %partial_view[%block
// CHECK-NOT:   tenfold.contract
func.func @deep_product(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %m: index) {
  tenfold.kernel (%i, %j) in (%n, %n) {
    %s = tenfold.kernel add (%k) in (%m) {
      %a = tenfold.load %x[%n * %k + %i] : memref<?xf32>
      %b = tenfold.load %x[%n * %k + %j] : memref<?xf32>
      %p = tenfold.contract %a, %b : f32
      tenfold.yield %p : f32
    } {strategy = #tenfold.split<contraction>}
    tenfold.store %s, %y[%n * %i + %j] : memref<?xf32>
  }
  return
}
