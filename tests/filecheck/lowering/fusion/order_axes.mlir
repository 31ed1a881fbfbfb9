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

// CHECK-LABEL: @a_product_keeps_its_batch_outside
// CHECK-NEXT:  tenfold.kernel (%i, %j, %k) in (6, 5, 7) {
// CHECK:         tenfold.contract
// CHECK:         tenfold.store %{{\w+}}, %c[35 * %i + %j + 5 * %k]
func.func @a_product_keeps_its_batch_outside(%a: memref<240xf32>, %b: memref<280xf32>, %c: memref<210xf32>) {
  tenfold.kernel (%n, %i, %j) in (5, 6, 7) {
    %s = tenfold.kernel add (%k) in (8) {
      %x = tenfold.load %a[48 * %n + 8 * %i + %k] : memref<240xf32>
      %y = tenfold.load %b[56 * %n + 7 * %k + %j] : memref<280xf32>
      %p = tenfold.contract %x, %y : f32
      tenfold.yield %p : f32
    }
    tenfold.store %s, %c[%n + 35 * %i + 5 * %j] : memref<210xf32>
  }
  return
}

// CHECK-LABEL: @one_row_of_a_product_is_a_plain_fold
// CHECK-NOT:   tenfold.contract
func.func @one_row_of_a_product_is_a_plain_fold(%a: memref<8xf32>, %b: memref<56xf32>, %c: memref<7xf32>) {
  tenfold.kernel (%j) in (7) {
    %s = tenfold.kernel add (%k) in (8) {
      %x = tenfold.load %a[%k] : memref<8xf32>
      %y = tenfold.load %b[7 * %k + %j] : memref<56xf32>
      %p = tenfold.contract %x, %y : f32
      tenfold.yield %p : f32
    }
    tenfold.store %s, %c[%j] : memref<7xf32>
  }
  return
}
