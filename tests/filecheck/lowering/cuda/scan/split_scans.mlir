// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cuda-split-scans | filecheck %s
// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cuda-split-scans,tenfold-cuda-split-scans | filecheck %s

// CHECK-LABEL: @rows_have_their_pieces_innermost
// CHECK:      %partial = tenfold.alloc
// CHECK:      scf.for %[[I:\w+]] = %{{\w+}} to %n step
// CHECK-NEXT:   scf.for %piece =
// CHECK:          %[[PART:\w+]] = scf.for %k = %{{\w+}} to %stop
// CHECK-NOT:        memref.store
// CHECK:          } {iterator = #tenfold.reduction<maximum>}
// CHECK-NEXT:     memref.store %[[PART]], %partial_view[%[[I]], %piece]
// CHECK:      scf.for %[[I:\w+]] = %{{\w+}} to %n step
// CHECK-NEXT:   scf.for %[[PIECE:piece_\w+]] =
// CHECK:          %[[EARLIER:\w+]] = scf.for %[[K:\w+]] = %{{\w+}} to %[[PIECE]] step
// CHECK-NEXT:       memref.load %partial_view[%[[I]], %[[K]]]
// CHECK:          %[[START:\w+]] = tenfold.maximum %{{\w+}}, %[[EARLIER]]
// CHECK:          scf.for %j = {{.*}} iter_args(%{{\w+}} = %[[START]])
// CHECK:            memref.store %{{\w+}}, %y_view[%[[I]], %j]
// CHECK-NOT:  scf.for
func.func @rows_have_their_pieces_innermost(%x: memref<?xi32>, %y: memref<?xi32>, %n: index, %m: index) {
  tenfold.kernel (%i) in (%n) {
    tenfold.kernel sequential (%j) in (%m) {
      %a = tenfold.load %x[%m * %i + %j] : memref<?xi32>
      %t = tenfold.running maximum %a : i32
      tenfold.store %t, %y[%m * %i + %j] : memref<?xi32>
    }
  }
  return
}

// A sum of floats also reduces the signs, to know whether it is -0.0.
// CHECK-LABEL: @columns_have_them_outermost
// CHECK:      scf.for %piece =
// CHECK-NEXT:   scf.for %[[I:\w+]] = %{{\w+}} to %n step
// CHECK:          } {iterator = #tenfold.reduction<add, maximum>}
// CHECK:          memref.store %{{\w+}}, %partial_view[%piece, %[[I]]]
func.func @columns_have_them_outermost(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %m: index) {
  tenfold.kernel (%i) in (%n) {
    tenfold.kernel sequential (%j) in (%m) {
      %a = tenfold.load %x[%i + %n * %j] : memref<?xf32>
      %t = tenfold.running add %a : f32
      tenfold.store %t, %y[%i + %n * %j] : memref<?xf32>
    }
  }
  return
}

// CHECK-LABEL: @a_product_of_floats_keeps_its_order
// CHECK-NOT:  piece
// CHECK:      return
func.func @a_product_of_floats_keeps_its_order(%x: memref<?xf32>, %y: memref<?xf32>, %n: index) {
  tenfold.kernel sequential (%i) in (%n) {
    %a = tenfold.load %x[%i] : memref<?xf32>
    %t = tenfold.running multiply %a : f32
    tenfold.store %t, %y[%i] : memref<?xf32>
  }
  return
}
