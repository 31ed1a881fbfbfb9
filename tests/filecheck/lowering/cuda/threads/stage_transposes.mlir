// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cuda-stage-transposes | filecheck %s

// The copy runs along %i, as the operand lies, and the use along %j, as the result does.
// CHECK-LABEL: @transposed
// CHECK:       %staged = memref.alloc() : memref<1056xf32>
// CHECK:       scf.for %[[J:j\w*]] =
// CHECK-NEXT:    scf.for %[[I:i\w*]] =
// CHECK-NEXT:      %[[A:\w+]] = memref.load %x_view[%[[I]], %[[J]]]
// CHECK-NEXT:      memref.store %[[A]], %staged_view[%[[J]], %[[I]]] : memref<?x?xf32, strided<[33, 1], offset: ?>>
// CHECK:       scf.for %[[I:i\w*]] =
// CHECK-NEXT:    scf.for %[[J:j\w*]] =
// CHECK-NEXT:      memref.load %staged_view[%[[J]], %[[I]]]
func.func @transposed(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %m: index) {
  tenfold.kernel (%i, %j) in (%n, %m) {
    %a = tenfold.load %x[%i + %n * %j] : memref<?xf32>
    tenfold.store %a, %y[%m * %i + %j] : memref<?xf32>
  }
  return
}

// CHECK-LABEL: @stepped
// CHECK-NOT:   memref.alloc
func.func @stepped(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %m: index, %s: index) {
  tenfold.kernel (%i, %j) in (%n, %m) {
    %a = tenfold.load %x[%s * %i + 2 * %j] : memref<?xf32>
    tenfold.store %a, %y[%m * %i + %j] : memref<?xf32>
  }
  return
}
