// RUN: tenfold-opt %s -p tenfold-lower-kernels | filecheck %s

// CHECK-LABEL: @nest
// CHECK:       %x_view = memref.reinterpret_cast %x to offset: [%o], sizes: [%m], strides: [1]
// CHECK:       %y_view = memref.reinterpret_cast %y to offset: [0], sizes: [%n, %m], strides: [%s, 1]
// CHECK:       scf.for %i = %c0 to %n step %c1 {
// CHECK-NEXT:    scf.for %j = %c0 to %m step %c1 {
// CHECK-NEXT:      %[[A:\w+]] = memref.load %x_view[%j]
// CHECK-NEXT:      %[[B:\w+]] = math.exp %[[A]]
// CHECK-NEXT:      %[[C:\w+]] = tenfold.maximum %[[A]], %[[B]]
// CHECK-NEXT:      memref.store %[[C]], %y_view[%i, %j]
// CHECK-NEXT:    } {iterator = #tenfold.parallel}
// CHECK-NEXT:  } {iterator = #tenfold.parallel}
func.func @nest(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %m: index, %s: index, %o: index) {
  tenfold.kernel (%i, %j) in (%n, %m) {
    %a = tenfold.load %x[%j + %o] : memref<?xf32>
    %b = tenfold.exp %a : f32
    %c = tenfold.maximum %a, %b : f32
    tenfold.store %c, %y[%s * %i + %j] : memref<?xf32>
  }
  return
}
