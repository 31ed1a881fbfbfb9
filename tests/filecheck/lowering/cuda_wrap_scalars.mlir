// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cuda-wrap-scalars | filecheck %s

// The loaded value crosses to the next nest in memory. The product of arguments needs no kernel.
// CHECK:      %square = arith.mulf %s, %s
// CHECK:      %cell = tenfold.alloc
// CHECK:      tenfold.gpu.launch {{.*}}, 1) {
// CHECK-NEXT:   %a = memref.load %first[]
// CHECK-NEXT:   %b = arith.addf %a, %square
// CHECK-NEXT:   memref.store %b, %cell_view[]
// CHECK-NEXT: }
// CHECK-NEXT: %[[B:\w+]] = tenfold.gpu.scalar %cell
// CHECK:      scf.for %i =
// CHECK-NEXT:   memref.store %[[B]], %y_view[%i]
func.func @fill(%x: memref<?xf32>, %y: memref<?xf32>, %s: f32, %n: index) {
  %square = arith.mulf %s, %s : f32
  %first = memref.reinterpret_cast %x to offset: [0], sizes: [], strides: [] : memref<?xf32> to memref<f32>
  %a = memref.load %first[] : memref<f32>
  %b = arith.addf %a, %square : f32
  tenfold.kernel (%i) in (%n) {
    tenfold.store %b, %y[%i] : memref<?xf32>
  }
  return
}
