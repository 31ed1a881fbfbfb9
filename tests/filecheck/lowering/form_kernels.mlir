// RUN: tenfold-opt %s -p tenfold-form-kernels | filecheck %s

// CHECK-LABEL: @broadcasts_and_views_become_addresses
// CHECK-NEXT:  tenfold.kernel (%i, %j) in (4, 8) {
// CHECK-NEXT:    %[[A:\w+]] = tenfold.load %x[-2 * %j + 15]
// CHECK-NEXT:    %[[B:\w+]] = tenfold.multiply %[[A]], %s : f32
// CHECK-NEXT:    tenfold.store %[[B]], %y[8 * %i + %j]
// CHECK-NEXT:  }
// CHECK-NEXT:  return
func.func @broadcasts_and_views_become_addresses(%x: memref<16xf32>, %s: f32, %y: memref<4x8xf32>) {
  %v = tenfold.view %x : memref<16xf32> -> memref<8xf32, strided<[-2], offset: 15>>
  %a = tenfold.read %v : memref<8xf32, strided<[-2], offset: 15>>
  %b = tenfold.broadcast %a : tensor<8xf32> -> tensor<4x8xf32>
  %c = tenfold.broadcast %s : f32 -> tensor<4x8xf32>
  %d = tenfold.multiply %b, %c : tensor<4x8xf32>
  tenfold.write %d, %y : memref<4x8xf32>
  return
}

// CHECK-LABEL: @a_check_stays_after_an_earlier_write
// CHECK:       tenfold.store
// CHECK:       tenfold.kernel () in () {
// CHECK-NEXT:    tenfold.check %ok else ValueError "bad" : i1
func.func @a_check_stays_after_an_earlier_write(%x: memref<8xf32>, %s: f32, %ok: i1) {
  %a = tenfold.broadcast %s : f32 -> tensor<8xf32>
  tenfold.write %a, %x : memref<8xf32>
  tenfold.check %ok else ValueError "bad" : i1
  return
}
