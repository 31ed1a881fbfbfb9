// RUN: tenfold-opt %s -p tenfold-cuda-key-arg-reductions | filecheck %s

// CHECK-LABEL: @argmin_is_the_maximum_of_keys
// CHECK-NOT:  tenfold.reduce
// CHECK:      %[[X:\w+]] = tenfold.negative %a
// CHECK-NEXT: tenfold.key %[[X]] : tensor<4x8xf32> -> tensor<4x8xui64>
// CHECK-NEXT: tenfold.invert %place
// CHECK:      tenfold.reduce maximum %{{\w+}} [1] : tensor<4x8xui64>
// CHECK-NOT:  tenfold.reduce
// CHECK:      return
func.func @argmin_is_the_maximum_of_keys(%x: memref<4x8xf32>) -> tensor<4xi32> {
  %a = tenfold.read %x : memref<4x8xf32>
  %least = tenfold.reduce minimum %a [1] : tensor<4x8xf32>
  %spread = tenfold.reindex %least [d0] : tensor<4xf32> -> tensor<4x8xf32>
  %is_least = tenfold.equal %a, %spread : tensor<4x8xf32>
  %is_nan = tenfold.not_equal %a, %a : tensor<4x8xf32>
  %is_found = tenfold.bitwise_or %is_least, %is_nan : tensor<4x8xi1>
  %j = tenfold.iota 1 : tensor<4x8xi64>
  %place = tenfold.convert %j : tensor<4x8xi64> -> tensor<4x8xi32>
  %most = tenfold.constant 2147483647 : i32
  %nowhere = tenfold.broadcast %most : i32 -> tensor<4x8xi32>
  %found = tenfold.select %is_found, %place, %nowhere : tensor<4x8xi32>
  %first = tenfold.reduce minimum %found [1] : tensor<4x8xi32>
  return %first : tensor<4xi32>
}

// Each row is compared with the maxima of all the rows, and not with its own.
// CHECK-LABEL: @another_search_stays
// CHECK-NOT:  tenfold.key
// CHECK:      return
func.func @another_search_stays(%x: memref<8x8xi32>) -> tensor<8xi32> {
  %a = tenfold.read %x : memref<8x8xi32>
  %top = tenfold.reduce maximum %a [1] : tensor<8x8xi32>
  %spread = tenfold.broadcast %top : tensor<8xi32> -> tensor<8x8xi32>
  %is_found = tenfold.equal %a, %spread : tensor<8x8xi32>
  %j = tenfold.iota 1 : tensor<8x8xi64>
  %place = tenfold.convert %j : tensor<8x8xi64> -> tensor<8x8xi32>
  %most = tenfold.constant 2147483647 : i32
  %nowhere = tenfold.broadcast %most : i32 -> tensor<8x8xi32>
  %found = tenfold.select %is_found, %place, %nowhere : tensor<8x8xi32>
  %first = tenfold.reduce minimum %found [1] : tensor<8x8xi32>
  return %first : tensor<8xi32>
}
