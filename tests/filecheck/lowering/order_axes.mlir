// RUN: tenfold-opt %s -p tenfold-order-axes | filecheck %s

// CHECK-LABEL: @fortran_order_is_one_axis
// CHECK-NEXT:  tenfold.kernel (%i) in (32) {
// CHECK-NEXT:    tenfold.store %s, %x[%i]
func.func @fortran_order_is_one_axis(%x: memref<32xf32>, %s: f32) {
  tenfold.kernel (%i, %j, %k) in (4, 1, 8) {
    tenfold.store %s, %x[%i + %j + 4 * %k] : memref<32xf32>
  }
  return
}

// CHECK-LABEL: @the_store_decides
// CHECK-NEXT:  tenfold.kernel (%i, %j) in (8, 4) {
// CHECK-NEXT:    tenfold.load %x[%i + 8 * %j]
// CHECK-NEXT:    tenfold.store %{{\w+}}, %y[4 * %i + %j]
func.func @the_store_decides(%x: memref<32xf32>, %y: memref<32xf32>) {
  tenfold.kernel (%i, %j) in (4, 8) {
    %a = tenfold.load %x[8 * %i + %j] : memref<32xf32>
    tenfold.store %a, %y[%i + 4 * %j] : memref<32xf32>
  }
  return
}
