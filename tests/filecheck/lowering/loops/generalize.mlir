// RUN: tenfold-opt %s -p tenfold-generalize,tenfold-generalize | filecheck %s

// Equal extents get a parameter each, and a second run changes nothing.
// CHECK-LABEL: func.func @square(%x: memref<9x9xf32>) -> memref<9x9xf32>
// CHECK:       tenfold.constant 2.500000e+00
// CHECK:       func.call @square.body
// CHECK:       tenfold.view %{{\w+}} : memref<?xf32> -> memref<9x9xf32>
// CHECK:       func.func private @square.body(%x: memref<?xf32>, %constant: f32, %size: index
// CHECK-NEXT:  %out = tenfold.alloc(%size) : memref<?xf32>
// CHECK-NEXT:  tenfold.kernel (%i, %j) in (%n, %n_1) {
// CHECK-NEXT:    tenfold.load %x[%i + %stride * %j]
// CHECK:         tenfold.store %{{\w+}}, %out[%stride_1 * %i + %j]
// CHECK-NOT:   @square.body.body
func.func @square(%x: memref<9x9xf32>) -> memref<9x9xf32> {
  %c = tenfold.constant 2.5 : f32
  %out = tenfold.alloc : memref<9x9xf32>
  tenfold.kernel (%i, %j) in (9, 9) {
    %a = tenfold.load %x[%i + 9 * %j] : memref<9x9xf32>
    %b = tenfold.multiply %a, %c : f32
    tenfold.store %b, %out[9 * %i + %j] : memref<9x9xf32>
  }
  return %out : memref<9x9xf32>
}

// CHECK-LABEL: func.func private @tiny_extents_and_divisors_stay.body
// CHECK-NEXT:  tenfold.constant 7 : i32
// CHECK-NEXT:  tenfold.kernel (%i, %j) in (%n, 3) {
// CHECK-NEXT:    tenfold.load %x[%j + %offset]
// CHECK:         tenfold.store %{{\w+}}, %y[3 * %i + %j]
func.func @tiny_extents_and_divisors_stay(%x: memref<8xi32>, %y: memref<50x3xi32>) {
  %c = tenfold.constant 7 : i32
  tenfold.kernel (%i, %j) in (50, 3) {
    %a = tenfold.load %x[%j + 5] : memref<8xi32>
    %b = tenfold.floor_divide %a, %c : i32
    tenfold.store %b, %y[3 * %i + %j] : memref<50x3xi32>
  }
  return
}
